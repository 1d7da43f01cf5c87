"""What a network holds while it reads a text."""

from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.cells import CELLS, sigmoid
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
    gates = CELLS[settings.cell].gates
    h = np.zeros((len(text.ids), settings.layers, settings.hidden), np.float32)
    keep = np.zeros_like(h) if "keep" in gates else None
    text = text.runs(model.mode)
    starts = model.starts(text).tolist()
    firsts = set((text.lengths.cumsum() - text.lengths).tolist())

    sequence = -1
    state = None
    for place, token in enumerate(text.ids.tolist()):
        if place in firsts:
            sequence += 1
            state = model.stepper.read(np.array([starts[sequence]]), None).state
            if place and text.ids[place - 1] == model.tokenizer.eos:
                h[place - 1] = state.h[:, 0]
        activity = model.stepper.read(np.array([token]), state)
        state = activity.state
        h[place] = state.h[:, 0]
        if keep is not None:
            gate = gates.index("keep")
            keep[place] = [sigmoid(wx[gate, 0] + uh[gate, 0]) for wx, uh in activity.gate_inputs]
    return Trace(h, keep)
