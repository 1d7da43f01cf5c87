import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.inference.dynamic import Dynamic, DynamicSettings
from rnnlm_cli.inference.evaluate import evaluate
from rnnlm_cli.models import interface
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.settings.inference import Using
from tests.tools import CHINESE, ENGLISH, QUICK, random_model, write

MODEL, STREAM = random_model(), random_model(sequence="stream")
LINES = st.lists(st.lists(st.sampled_from("abcdez")).map(" ".join), min_size=1, max_size=12)


def one_pass(model, ids):
    """The plain twin: one sequence, one softmax."""
    network, inputs = model.batched.network, [model.tokenizer.start(model.mode), *ids[:-1]]
    h = network(torch.tensor(inputs)[:, None])[0][:, 0]
    log_p = (h @ network.output_weight.T + network.output_bias).log_softmax(1)
    return log_p[range(len(ids)), ids].sum().item() / math.log(10)


@given(LINES, st.integers(1, 30), st.integers(1, 9), st.integers(1, 5))
def test_scores_do_not_depend_on_batching(lines, batch_tokens, window, block):
    blocks = [lines[first : first + block] for first in range(0, len(lines), block)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interface, "BATCH_TOKENS", batch_tokens)
        patch.setattr(interface, "_WINDOW", window)
        apart, together = (evaluate(model, blocks).log10_prob for model in (MODEL, STREAM))
    text = MODEL.tokenizer.encode(lines)
    assert apart == pytest.approx(sum(one_pass(MODEL, row) for row in text.rows(text.ids)), 1e-5)
    assert together == pytest.approx(one_pass(STREAM, text.ids), 1e-5)


def test_a_uniform_model_and_every_counting_rule():
    model = random_model()
    for weight in model.weights.values():
        weight[:] = 0
    result = evaluate(model, [["a b zz", "<unk>"]])
    assert result.perplexity == pytest.approx(7) == result.perplexity_without_oov  # all but <bos>
    assert (result.tokens, result.oov, result.sequences, result.unk_tokens) == (6, 1, 2, 2)
    assert result.cross_entropy_bits == pytest.approx(math.log2(7))
    bits = 6 * math.log2(7) - model.tokenizer.spelling_log_prob("zz") / math.log(2)
    assert result.bits_per_character == pytest.approx(bits / 13)
    assert result.word_perplexity == pytest.approx(2 ** (bits / 6))
    assert result.log10_prob == pytest.approx(-6 * math.log10(7))


def test_line_order_and_threads_change_nothing(cli, word_run):
    lines = ENGLISH.read_text(encoding="utf-8").splitlines()
    random.Random(0).shuffle(lines)
    shuffled = write("s.txt", "\r\n\r\n".join(lines))
    expected = cli("eval", ENGLISH, "-m", word_run, "--json").json
    assert cli("eval", shuffled, "-m", word_run, "--threads", 2, "--json").json == pytest.approx(
        expected
    )


def test_gibberish_is_shown_as_oov_and_chinese_has_no_word_perplexity(cli, word_run, chinese_run):
    result = cli("eval", "-", "-m", word_run, "--json", stdin="qwx zzyq the\n")
    assert result.json["oov"] == 2 and "50% of the tokens are not in" in result.err
    assert not cli("eval", "-", "-m", word_run, stdin="<unk> <unk> the\n").err
    assert cli("eval", CHINESE, "-m", chinese_run, "--json").json["word_perplexity"] is None


def test_memory_does_not_grow_with_tokens_times_vocabulary():
    model = random_model(words=map(str, range(500_000)))
    blocks = [[" ".join(map(str, range(n, n + 50))) for n in range(8)]]
    evaluate(model, [["1"]])
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        assert evaluate(model, blocks).tokens == 408
    most_bytes = max(event.self_cpu_memory_usage for event in profile.function_events)
    assert 0 < most_bytes < 10e6  # not 816e6


def test_dynamic_scores_are_distributions_that_never_see_their_own_token():
    def last(word):
        scorer = Dynamic(STREAM, DynamicSettings(embedding_lr=0.02, layer_lr=0.02))
        return scorer(STREAM.tokenizer.encode(["a b c " * 20 + word]))[60]

    probabilities = np.exp([last(word) for word in ["", "<unk>", *"abcde"]])
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", ["cache", "dynamic"])
def test_adapting_gains_on_repeats_is_labelled_and_leaves_the_model(cli, stream_run, method):
    command = ["eval", write("t.txt", "sea lamp ferry the the and\n" * 60), "-m", stream_run]
    saved = (stream_run / "model.rnnlm").read_bytes()
    adapted = cli(*command, f"--{method}", "--json").json
    assert adapted["perplexity"] < cli(*command, "--json").json["perplexity"]
    assert adapted["adaptive"] == method and "Adaptive" in cli(*command, f"--{method}").out
    assert (stream_run / "model.rnnlm").read_bytes() == saved


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_paragraph_mode_from_file_to_perplexity_against_a_count_made_here(cli, tokenizer):
    lines = ENGLISH.read_text(encoding="utf-8").splitlines()
    paragraphs = ["\n".join(lines[first : first + 3]) for first in range(0, len(lines), 3)]
    text = write("t.txt", "\n \n\n".join(["", *paragraphs]).replace("\n", "\r\n"))
    flags = ["--sequence", "paragraph", "--tokenizer", tokenizer, "--min-count", 1, "--bptt", 16]
    summary = cli("train", text, "--valid", text, *flags, *QUICK, "--out", "r", "--json").json

    model = load_model(Path("r"), Using())
    ids = {token: number for number, token in enumerate(model.tokenizer.tokens)}
    cut = str.split if tokenizer == "word" else list  # a line end is a token only to `char`
    rows = [[ids[token] for token in [*cut(paragraph), "<eos>"]] for paragraph in paragraphs]
    tokens, log10_prob = sum(map(len, rows)), sum(one_pass(model, row) for row in rows)
    found = cli("eval", text, "-m", "r", "--json").json
    assert found["tokens"] == summary["tokens_trained"] == tokens
    assert found["sequences"] == len(paragraphs)
    expected = pytest.approx(10 ** (-log10_prob / tokens), rel=1e-4)
    assert found["perplexity"] == expected and summary["valid_perplexity"] == expected
    characters = sum(len(paragraph) + 1 for paragraph in paragraphs)
    bits = -log10_prob * math.log2(10)
    assert found["bits_per_character"] == pytest.approx(bits / characters, rel=1e-4)
