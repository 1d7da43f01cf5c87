import json

import numpy as np
import pytest

from tests.recognition.clips import CLIPS, LABELS, TRUTH
from tests.tools import write


@pytest.fixture
def decode(cli, word_run):
    np.savez("clips.npz", **CLIPS)
    write("vocab.json", json.dumps({label: n for n, label in reversed(list(enumerate(LABELS)))}))
    write("ref", "".join(f"{id_} {text}\n" for id_, text in TRUTH.items()))
    return lambda *arguments, **options: cli("decode", *arguments, "-m", word_run, **options)
