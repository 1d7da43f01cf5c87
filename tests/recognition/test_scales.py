"""Scores on any scale give the same probabilities, or are refused."""

import math

import numpy as np
import pytest

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.errors import InputError
from rnnlm_cli.recognition.scores import as_log_probs

LOGITS = np.random.default_rng(0).normal(0, 2, (40, 12))
LOGITS[np.arange(40), np.arange(40) % 12] += 9
LOGS = log_softmax(LOGITS)
PROBS = np.exp(LOGS)
READABLE = {
    "logits": LOGITS,
    "positive logits": LOGITS + 100,
    "logits with a peak of 0": LOGITS - LOGITS.max(1, keepdims=True),
    **{f"total {total}": PROBS * total for total in (0.5, 0.9, 1, 10, 100, 255, 65535)},
    "bytes": (PROBS * 255).round().astype("u1"),
    "log10": LOGS / math.log(10),
    "log2": LOGS / math.log(2),
    "decibels": 10 * LOGS / math.log(10),
    "costs": -LOGS,
    "whole logs of base 1.0001": (LOGS / math.log(1.0001)).astype("i4"),
}
UNREADABLE = {
    "a column is missing": PROBS[:, 1:],
    "percentages that lack a column": 100 * PROBS[:, 1:],
    "sigmoids": 1 / (1 + np.exp(-LOGITS)),
    "quantised logits": (LOGITS * 127 / LOGITS.max()).astype("i1"),
}


@pytest.mark.parametrize("name", READABLE)
def test_every_scale_gives_the_same_probabilities(name):
    log_probs, _ = as_log_probs(READABLE[name], "scores")
    assert np.exp(log_probs) == pytest.approx(PROBS, abs=0.01)


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unknown_scale_is_refused(name):
    with pytest.raises(InputError, match="logits as floats"):
        as_log_probs(UNREADABLE[name], "scores")
