"""An exported graph, run by ONNX Runtime beside the torch model that it came from."""

import math
from dataclasses import dataclass

import numpy as np
from onnxruntime import InferenceSession

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.models.recurrent_model import RecurrentModel

_SHAPES = [(1, 1), (3, 7), (2, 50), *[(8, 24)] * 25]  # batch and time
TOKENS = sum(map(math.prod, _SHAPES))


@dataclass(frozen=True)
class Agreement:
    largest_difference: float  # of a token's natural-log probability
    perplexity_ratio: float  # the graph's over torch's


def compare(graph: bytes, form: str, model: RecurrentModel, text: Ids) -> Agreement:
    session = InferenceSession(graph, providers=["CPUExecutionProvider"])
    start, eos = model.start(), model.tokenizer.eos
    text = np.resize(text, TOKENS)
    differences = []
    for batch, time in _SHAPES:
        targets = text[: batch * time].reshape(batch, time).copy()
        text = text[batch * time :]
        targets[:, -1] = eos
        inputs = np.concatenate([np.full((batch, 1), start), targets[:, :-1]], axis=1)
        expected = model.score(inputs.T, targets.T, None)[0].T
        if form == "sherpa-offline":
            feed = {
                "x": np.pad(inputs[:, 1:], [(0, 0), (0, batch - 1)]),
                "x_lens": np.full(batch, time - 1),
            }
            mean = (-session.run(None, feed)[0] - expected.sum(1)) / time
            differences.append(mean.repeat(time))
        else:
            piece = 1 if form == "sherpa-online" else (time + 1) // 2
            differences.append((_in_pieces(session, inputs, targets, piece) - expected).ravel())
    difference = np.concatenate(differences)
    return Agreement(float(np.abs(difference).max()), float(np.exp(-difference.mean())))


def _in_pieces(session: InferenceSession, inputs: Ids, targets: Ids, piece: int) -> Floats:
    """The targets' log probabilities, with the state handed on from one call to the next."""
    ports = session.get_inputs()[1:]
    states = [np.zeros((p.shape[0], len(inputs), p.shape[2]), np.float32) for p in ports]
    scores = []
    for time in range(0, inputs.shape[1], piece):
        x, wanted = inputs[:, time : time + piece], targets[:, time : time + piece, None]
        feed = {port.name: state for port, state in zip(ports, states, strict=True)}
        log_probs, *states = session.run(None, feed | {"x": x})
        scores.append(np.take_along_axis(log_probs.reshape(*x.shape, -1), wanted, 2)[..., 0])
    return np.concatenate(scores, axis=1)
