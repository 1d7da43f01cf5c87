"""What a network holds while it reads a text."""

import copy
from collections import deque
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.cells import sigmoid
from rnnlm_cli.text.tokenizers.tokenizer import Encoded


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
