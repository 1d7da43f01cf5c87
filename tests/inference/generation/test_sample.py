import itertools
import math
import os

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import beam_search, choose
from rnnlm_cli.models.interface import score_rows
from rnnlm_cli.models.recall.model import RememberingModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from tests.inference.generation.brute_force import samples
from tests.tools import CELLS, finish, random_model, start, with_flag


def scorers_log10(model, prompt, ids):
    given = model.tokenizer.encode([prompt]).ids[:-1]
    start_id = model.tokenizer.start(model.mode)
    (row,) = score_rows(model.score, [np.concatenate([given, ids])], start_id)
    return row[len(given) :].sum() / math.log(10)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("sequence", ["line", "stream"])
def test_a_samples_log_probability_is_the_scorers(cell, sequence):
    model = random_model(cell=cell, sequence=sequence)
    for sample in samples(model, "a b", count=9, max_tokens=12, temperature=0.7, top_p=0.95):
        assert sample.log10_prob == pytest.approx(scorers_log10(model, "a b", sample.ids), 1e-4)
        assert sample.tokens == 12 or (sequence == "line" and sample.ids[-1] == 2)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, [0.1, 0.2, 0.3, 0.4]),
        ({"temperature": 0.5}, np.array([1, 4, 9, 16]) / 30),
        ({"temperature": 0}, [0, 0, 0, 1]),
        ({"temperature": 1e-8}, [0, 0, 0, 1]),
        ({"temperature": 100}, [0.25] * 4),
        ({"top_k": 2}, [0, 0, 3 / 7, 4 / 7]),
        ({"top_p": 0.75}, [0, 2 / 9, 3 / 9, 4 / 9]),
    ],
)
def test_tokens_are_drawn_from_the_stated_distribution(options, expected):
    ids, logits = [5, 127, 128, 299], np.full((1000, 300), -1e30, np.float32)
    logits[:, ids] = np.log([1, 2, 3, 4])
    tokens, _ = choose(logits, (np.arange(1000) + 0.5) / 1000, Sampling(**options), [])
    assert np.bincount(tokens, minlength=300)[ids] / 1000 == pytest.approx(expected, abs=0.004)


def test_bos_never_appears_and_unk_only_on_request():
    def seen(**options):
        return {
            i for s in samples(random_model(), count=70, temperature=100, **options) for i in s.ids
        }

    assert seen() == set(range(2, 8)) and seen(allow_unk=True) == {0, *range(2, 8)}


def test_a_wide_beam_finds_what_exhaustive_search_does():
    model = random_model(words="abc")
    paths = [(*p, 2) for n in range(3) for p in itertools.product([3, 4, 5], repeat=n)]
    paths += itertools.product([3, 4, 5], repeat=3)
    best = sorted(((scorers_log10(model, "a", path), path) for path in paths), reverse=True)[:30]
    found = beam_search(model, Prompt(model, "a"), 30, Sampling(max_tokens=3))
    assert [sample.ids for sample in found] == [path for _, path in best]
    assert [s.log10_prob for s in found] == pytest.approx([score for score, _ in best], 1e-4)


def test_the_prompt_is_echoed_as_typed_and_what_is_unknown_is_named(cli, word_run):
    result = cli("sample", "-m", word_run, "--prompt", "The  [/x]Zebra", "--json", "--count", 3)
    assert all(row["text"].startswith("The  [/x]Zebra") for row in result.rows)
    assert "[/x]zebra" in result.err and len(result.rows) == 3


def test_a_stream_reads_the_line_end_that_a_prompt_ends_in():
    assert Prompt(random_model(sequence="stream"), "a b \r\n").inputs.tolist() == [2, 3, 4, 2]


def test_a_seed_repeats_and_streamed_text_equals_the_json(cli, bpe_run):
    command = ["sample", "-m", bpe_run, "--seed", 3, "--count", 2, "--top-k", 20]
    texts = [row["text"] for row in cli(*command, "--json").rows]
    assert (
        cli(*command).out
        == "".join(text + "\n" for text in texts)
        != cli(*with_flag(command, "--seed", 4)).out
    )
    assert "\ufffd" not in cli(*command[:5], "--temperature", 100).out


def test_interactive_continues_each_line(cli, word_run):
    rows = cli("sample", "-m", word_run, "-i", "--json", stdin="the sea\nmara\n").rows
    assert [row["text"][:4] for row in rows] == ["the ", "mara"]


def test_chinese_reaches_a_pipe_as_utf8_in_an_ascii_locale(chinese_run):
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, _ = finish(start("sample", "-m", chinese_run, "--prompt", "老周", "--seed", 0, env=env))
    assert out.startswith("老周") and len(out) > 3 and " " not in out


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("sequence", ["line", "paragraph"])
def test_min_tokens_goes_on_into_further_sequences(sequence, cache):
    plain = random_model("abc", sequence=sequence)
    model = rnnlm_cli.Model(RememberingModel(plain) if cache else plain)
    eos, between = plain.tokenizer.eos, plain.mode.ending
    for sample in model.sample(min_tokens=30, count=5, seed=0):
        assert sample.finished and sample.tokens >= 30 and eos not in sample.ids[29:-1]
        assert sample.text.count(between) == sample.ids.count(eos) - 1 > 0
        ids = np.array(sample.ids)
        lengths = np.diff(np.flatnonzero(ids == eos), prepend=-1)
        scores = model._model.text_scorer()(Encoded(ids, lengths, ids < 0))
        assert sample.log10_prob == pytest.approx(scores.sum() / np.log(10), 1e-3)
    with pytest.raises(rnnlm_cli.InputError, match="more than --max-tokens"):
        model.sample(min_tokens=30, max_tokens=20)
