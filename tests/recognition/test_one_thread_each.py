"""The processes of `decode` share the cores. With more threads each, it is many times slower."""

import subprocess
import sys

from tests.tools import CASES

WATCHING_NUMPY = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "numpy":
            print(os.environ["OPENBLAS_NUM_THREADS"], flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
from rnnlm_cli.commands.app import main
main()
"""


def test_numpy_starts_with_one_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "4")
    command = [
        sys.executable,
        "-c",
        WATCHING_NUMPY,
        "decode",
        CASES / "thai_words/scores/clips.npz",
    ]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1\n"
