"""What tests share, other than fixtures."""

import contextlib
import math
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import UNUSED, keys_of, place_values, with_plain_rows
from rnnlm_cli.network.modules import LanguageNetwork, Network
from rnnlm_cli.network.weights import ZEROS, Weight
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.files import read_arrays
from rnnlm_cli.storage.model_file import Description
from rnnlm_cli.text.tokenizers.lists import LIST_KINDS
from rnnlm_cli.text.tokenizers.tokenizer import SPECIALS
from rnnlm_cli.training.fit.loop import Trainer
from rnnlm_cli.training.packing import Importance, Packer, Rounder

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
FIXTURES = ROOT / "tests" / "fixtures"
CASES = ROOT / "tests" / "cases"  # small model-written inputs
ENGLISH, CHINESE = ROOT / "data" / "harbour.en.txt", ROOT / "data" / "teahouse.zh.txt"
CELLS = ["elman", "gru", "lstm"]  # the standard ones, which have references and can be exported
TINY = {"hidden": 16, "epochs": 1}
QUICK = ["--hidden", "8", "--epochs", "1"]
RNNLM = [sys.executable, "-m", "rnnlm_cli"]


def with_flag(command, flag, value):
    """The command with another value for a flag that it has."""
    place = command.index(flag) + 1
    return [*command[:place], value, *command[place + 1 :]]


def advice(message, start="`rnnlm "):
    """The arguments of the command that a message suggests."""
    return shlex.split(message.split(start)[1].split("`")[0].split("\n")[0])


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def weights(run):
    """As the model uses them, but with plain lookup rows."""
    if Path(run, "model.safetensors").exists():
        return read_arrays(Path(run, "model.safetensors"))[0]
    return with_plain_rows(SavedModel(Path(run)).network(Running()).weights)


def same_weights(first, second):
    a, b = weights(first), weights(second)
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def random_model(words="abcde", kind="word", tokenizer=None, **settings):
    """An untrained model whose every weight matters."""
    tokens = [*SPECIALS, *words]
    tokenizer = tokenizer or LIST_KINDS[kind](tokens=tokens, unk=0, bos=1, eos=2)
    settings = Settings(**{"hidden": 6, "embedding": 6, "sequence": "line"} | settings)
    torch.manual_seed(0)
    network = LanguageNetwork(settings, len(tokenizer), tokenizer.never_predicted)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    if settings.lookup_rows:  # a random choice of the n-grams that there can be
        ids = np.random.default_rng(0).integers(len(tokenizer), size=(999, settings.lookup_order))
        keys = keys_of(ids, place_values(len(tokenizer), settings.lookup_order))
        chosen = np.random.default_rng(0).permutation(np.unique(keys))[: settings.lookup_rows - 1]
        listed = np.append(chosen, [0] + [UNUSED] * (settings.lookup_rows - 1 - len(chosen)))
        network.lookup_keys.copy_(torch.from_numpy(np.sort(listed)))
    return RecurrentModel(settings, tokenizer, network.saved_weights(), Running())


def rounder_of(model, seed=0):
    """With importances that differ a millionfold between rows."""
    random = np.random.default_rng(seed)
    by_row = {
        name: 10 ** random.uniform(-6, 0, len(np.atleast_2d(array)))
        for name, array in model.weights.items()
        if name != "lookup_keys"
    }
    return Rounder(model.weights, Importance(by_row, loss_nats=2.0))


def packer_of(model, most_bytes=math.inf):
    description = Description(
        settings=model.settings, tokenizer=model.tokenizer, has_own_tokens=True
    )
    return Packer(description, b"", most_bytes)


def network_of(**weights):
    """A network of nothing but those weights, each a tensor and its update."""
    network = Network([Weight(n, t.shape, ZEROS, update) for n, (t, update) in weights.items()])
    for name, (tensor, _) in weights.items():
        network.register_parameter(name, torch.nn.Parameter(tensor.detach().clone()))
    return network


def start(*arguments, launcher=RNNLM, **options):
    """A real process."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*launcher, *map(str, arguments)], **pipes | options)


def finish(process, status=0, tracebacks=False):
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert tracebacks or "Traceback" not in err, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def interrupt_at(monkeypatch, number):
    original = Trainer.step

    def stepped(self, batch, at):
        if at.step + 1 == number:
            signal.raise_signal(signal.SIGINT)
        return original(self, batch, at)

    monkeypatch.setattr(Trainer, "step", stepped)


@contextlib.contextmanager
def precision(operation, value):
    """One of torch's process-wide settings, as a host program might set it."""
    before, operation.fp32_precision = operation.fp32_precision, value
    yield
    operation.fp32_precision = before
