"""Trying a model out: a text to give it when the user names none, and its state while it reads."""

import copy
import warnings
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, RnnlmWarning
from rnnlm_cli.inference.generation.sample import Sample, draw
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import opening
from rnnlm_cli.network.cells import sigmoid
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_SAMPLES = 64


def validation_or_written(
    model: LanguageModel, run: Run | None, tokens: int, longest: int
) -> Encoded:
    """The opening of the validation text, or else `written_text`."""
    if run and run.held_out_path("valid").exists():
        return opening(model, [run.held_out("valid")], Reading(), tokens)
    return written_text(model, longest)


def written_text(model: LanguageModel, longest: int) -> Encoded:
    """Sequences of up to `longest` tokens that the model writes, the same ones each time."""
    options = Sampling(count=_SAMPLES, max_tokens=longest, allow_unk=True)
    return as_encoded(model, written_samples(model, options, seed=0))


def written_samples(model: LanguageModel, options: Sampling, seed: int) -> list[Sample]:
    with warnings.catch_warnings(action="ignore", category=RnnlmWarning):  # advice for `sample`
        return [item for item in draw(model, "", options, seed) if isinstance(item, Sample)]


def as_encoded(model: LanguageModel, samples: Sequence[Sample]) -> Encoded:
    """With the very tokens that were drawn. So a sample that was cut off has no <eos>."""
    ids = np.array([token for sample in samples for token in sample.ids], np.int64)
    lengths = np.array([len(sample.ids) for sample in samples], np.int64)
    starts = [model.start(label=sample.label) for sample in samples]
    return Encoded(ids, lengths, np.zeros(len(ids), bool), np.array(starts, np.int64))


class Trace(NamedTuple):
    """Both are `[tokens, layers, hidden]`."""

    h: Floats  # after each token
    keep: Floats | None  # the forget gate at each token. An Elman cell has none


def network_of(model: LanguageModel, lacking: str) -> RecurrentModel:
    network = leading_network(model)
    if not network:
        raise InputError(
            f"An n-gram model has no {lacking}: it is a table of counts. Use a model from "
            "`rnnlm train`."
        )
    return network


def read_through(model: RecurrentModel, text: Encoded) -> Trace:
    """Outside a stream, the state after <eos> is that from which the next sequence starts."""
    settings = model.settings
    cell = model.stepper.cell
    h = np.zeros((len(text.ids), settings.layers, settings.hidden), np.float32)
    keep = np.zeros_like(h) if "keep" in cell.gates else None
    gate_inputs: deque[Floats] = deque(maxlen=settings.layers)  # `[gates, hidden]` in each layer

    def watched(wx: Floats, uh: Floats, *parts: Floats) -> list[Floats]:
        gate_inputs.append((wx + uh)[:, 0])
        return cell.step(wx, uh, *parts)

    stepper = copy.copy(model.stepper)
    stepper.cell = cell._replace(step=watched)
    text = text.runs(model.mode)
    starts = model.starts(text).tolist()
    firsts = set((text.lengths.cumsum() - text.lengths).tolist())

    sequence = -1
    state = None
    for place, token in enumerate(text.ids.tolist()):
        if place in firsts:
            sequence += 1
            _, state = stepper.read(np.array([[starts[sequence]]]), None)
            if place and text.ids[place - 1] == model.tokenizer.eos:
                h[place - 1] = state.h[:, 0]
        _, state = stepper.read(np.array([[token]]), state)
        h[place] = state.h[:, 0]
        if keep is not None:
            keep[place] = sigmoid(np.array(gate_inputs)[:, list(cell.gates).index("keep")])
    return Trace(h, keep)
