"""A batch that grows during the run."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.arrays import PAD
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit import batches
from tests.tools import ENGLISH, interrupt_at, same_weights

MODES = ["line", "stream"]


@pytest.fixture(autouse=True, scope="module")
def early_growth():
    with (
        mock.patch.object(cost, "_BATCHES_BEFORE_DOUBLING", 5),
        mock.patch.object(batches, "_STRETCH", 8),
    ):
        yield


def batches_of(lengths, **settings):
    """Each token is its own position in the text."""
    total = sum(lengths)
    text = Encoded(np.arange(total), np.array(lengths), np.zeros(total, bool))
    with tempfile.TemporaryDirectory() as folder:
        store = TokenStore.write(Path(folder) / "t", [text], 65_000)
    return batches.TextBatches(store, Settings(**settings), 60_000)


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=150),
    st.integers(1, 4),
    st.integers(1, 5),
    st.sampled_from(MODES),
)
def test_every_token_is_still_read_once_an_epoch(lengths, rows, most, mode):
    source = batches_of(lengths, sequence=mode, batch_size=rows, bptt=4, batch_growth=most)
    for number in (0, 1):
        epoch = list(source.epoch(number, 0, number * sum(lengths)))
        targets = np.concatenate([batch.targets.ravel() for batch in epoch])
        assert sorted(targets[targets != PAD]) == list(range(sum(lengths)))
        assert all(1 <= batch.growth <= most for batch in epoch) and not epoch[0].continues
        for before, batch in itertools.pairwise(epoch):  # a carried state must fit its rows
            assert not batch.continues or batch.inputs.shape[1] == before.inputs.shape[1]


@pytest.mark.parametrize("mode", MODES)
def test_it_grows_to_its_limit_and_stays_there_in_the_next_epoch(mode):
    source = batches_of([4] * 600, sequence=mode, batch_size=2, bptt=4, batch_growth=3)
    first, second = ([batch.tokens for batch in source.epoch(n, 0, 2400 * n)] for n in (0, 1))
    assert max(first[:4]) == 8 and 16 in first and max(first) == 24 == np.median(second)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("step", [4, 12])  # before the batch first grows, and after
def test_a_resumed_run_ends_with_the_same_weights(cli, monkeypatch, mode, step):
    command = ["train", ENGLISH, "--hidden", 16, "--epochs", 1.5, "--sequence", mode]
    command += ["--batch-size", 2, "--batch-growth", 3]
    cli(*command, "--out", "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, step)
        cli(*command, "--out", "r", status=130)
    cli("train", "--resume", "--out", "r")
    assert same_weights("whole", "r")


def test_a_given_batch_size_does_not_grow_as_the_parents_did(cli):
    cli("train", ENGLISH, "--hidden", 8, "--epochs", 0.2, "--batch-growth", 2, "--out", "parent")
    for flags, expected in [([], 2), (["--batch-size", 3], 1)]:
        run = cli("train", "--init-from", "parent", "--epochs", 0.2, *flags, "--json").json["run"]
        assert Run.open(Path(run)).settings().batch_growth == expected


def test_a_run_that_is_too_short_to_grow_says_so(cli):
    command = ["train", ENGLISH, "--hidden", 8, "--batch-size", 4, "--batch-growth", 2, "--epochs"]
    assert "--batch-growth has no effect" in cli(*command, 0.05).err
    assert "--batch-growth has no effect" not in cli(*command, 1).err
