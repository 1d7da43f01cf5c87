"""What is scored is what was trained: every way to a probability gives the same one."""

import json
import math
import random

import pytest
import torch

import rnnlm_cli
from rnnlm_cli.network.loss import fast_loss, plain_loss
from rnnlm_cli.settings.modes import Mode
from tests.tools import CASES, QUICK, random_model, write

TOKENIZERS = ["word", "char", "bpe", "pieces"]
WORDS = ["the", "sea", "there", "old", "boat", "is", "Tom", "海", "é"]
PIECES = ["▁the", "re", "▁", *sorted(set("".join(WORDS)))]


def passage(seed, paragraphs):
    draw = random.Random(seed)

    def line():
        return " ".join(draw.choices(WORDS, k=draw.randint(1, 5)))

    return "\n\n".join(
        "\n".join(line() for _ in range(draw.randint(1, 3))) for _ in range(paragraphs)
    )


@pytest.mark.parametrize("mode", ["line", "paragraph", "stream"])
@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_all_commands_and_methods_agree(cli, tokenizer, mode):
    text = passage(1, 4) + " qz\nsea"
    file, corpus = write("text.txt", text + "\n"), write("c.txt", passage(0, 80))
    record = write("text.jsonl", json.dumps({"text": text}))
    if tokenizer == "pieces":
        tokenizer = write("pieces.txt", "\n".join(PIECES))
    flags = ["--valid", file, "--sequence", mode, "--json", "--tokenizer"]
    trained = {
        "net": cli(
            "train", corpus, *QUICK, "--lookup-rows", 99, "--out", "net", *flags, tokenizer
        ).json,
        "gram": cli("ngram", corpus, "--out", "gram", *flags, "net").json,
    }
    for run, mix in [("net", None), ("gram", None), ("net", "gram")]:
        named = ["-m", run, "--json", *(["--mix", mix, "--mix-weight", 0.3] if mix else [])]
        model = rnnlm_cli.load(run, mix=mix, mix_weight=0.3 if mix else None)
        whole = cli("eval", file, *named).json
        # Word perplexity and the scores pay for the spelling of "qz". `eval`'s log10_prob does not.
        words = len(text.split()) + whole["sequences"]
        log10_prob = -words * math.log10(whole["word_perplexity"])
        total = pytest.approx(log10_prob, rel=1e-5)
        spellings = model._model.tokenizer.spelling_log_probs(Mode(mode).sequences_of(text))
        assert len(spellings) == whole["oov"]
        assert whole["log10_prob"] + spellings.sum() / math.log(10) == total
        assert mix or trained[run]["valid_perplexity"] == pytest.approx(whole["perplexity"], 1e-5)
        assert model.evaluate(file).log10_prob == pytest.approx(whole["log10_prob"], rel=1e-5)
        assert model.score(text) == total
        assert sum(score for score, _, _ in model.full_scores(text)) == total
        assert -whole["tokens"] * math.log10(model.perplexity(text)) == total
        row = cli("score", record, *named, "--per-word").json
        assert (row["log10_prob"], row["tokens"], row["oov"]) == (
            total,
            whole["tokens"],
            whole["oov"],
        )
        assert -sum(word["surprisal"] for word in row["per_word"]) * math.log10(2) == total

        lines = text if mode == "paragraph" else text.replace("\n\n", "\n")
        context = [] if mode == "line" else ["--context"]
        rows = cli("score", "-", *named, *context, "--per-token", stdin=lines).rows
        assert [row["text"] for row in rows] == lines.split("\n")
        assert sum(row["log10_prob"] for row in rows) == pytest.approx(model.score(lines), rel=1e-5)
        assert all(len(row["per_token"]) == row["tokens"] for row in rows)

        cost = cli(
            "rescore", "-", *named[:2], *named[3:], "--costs", stdin="u\t0\tthe old boat"
        ).out
        assert float(cost.split()[1]) == pytest.approx(
            -model.score("the old boat") * math.log(10), abs=1e-3
        )

        prompt = "the sea\nis" if mode != "line" else "the sea is"
        steps = [score for score, _, _ in model.full_scores(prompt)]
        after = dict(model.next_tokens(prompt, top=None))
        assert after["<eos>"] == pytest.approx(10 ** steps[-1], rel=1e-4)
        (sample,) = model.sample(prompt, max_tokens=1, temperature=0)
        assert 10**sample.log10_prob == pytest.approx(
            max(p for t, p in after.items() if t != "<unk>"), rel=1e-4
        )


def test_a_paragraph_is_scored_alike_however_its_lines_arrive(cli, monkeypatch):
    corpus = write("c.txt", passage(0, 30))
    cli("train", corpus, *QUICK, "--tokenizer", "char", "--sequence", "paragraph")
    whole = cli("eval", corpus, corpus, "--json").json
    for size in (1, 2, 1000):
        monkeypatch.setattr("rnnlm_cli.inference.score_files._TEXTS_AT_ONCE", size)
        rows = cli("score", corpus, corpus, "--context", "--json").rows
        assert sum(row["tokens"] for row in rows) == whole["tokens"]
        assert sum(row["log10_prob"] for row in rows) == pytest.approx(whole["log10_prob"])


@pytest.mark.parametrize("tokenizer", ["char", "bpe", "pieces"])
def test_a_space_at_the_end_of_a_prompt_is_read(cli, tokenizer):
    if tokenizer == "pieces":
        tokenizer = write("pieces.txt", "\n".join(PIECES))
    flags = ["--tokenizer", tokenizer, "--sequence", "line", "--order", 6]
    cli("ngram", write("c.txt", "there\nthere\nthem\nthe sea\n" * 50), *flags, "--out", "r")
    model = rnnlm_cli.load("r")
    assert model.sample("the ", temperature=0)[0].text == "the sea"
    assert (
        cli("sample", "-m", "r", "-p", "the\u00a0", "--beam", 1, "--json").json["text"]
        == "the\u00a0sea"
    )
    tokens = model.next_tokens("the ", top=None)
    assert " sea".startswith(" " + tokens[0][0].lstrip("▁"))
    assert sum(probability for _, probability in tokens) == pytest.approx(1)


def test_lines_of_a_prompt_that_the_model_cannot_see_are_pointed_out(cli, word_run):
    first, second = (cli("sample", "-m", word_run, "--seed", 1, "-p", p) for p in ("a\nthe", "the"))
    assert first.out == "a\n" + second.out and "only the last line" in first.err


def test_markers_that_are_written_out_count_as_in_kenlm():
    model = rnnlm_cli.load(CASES / "ok.arpa")
    assert model.score("red kite </s>", eos=False) == pytest.approx(-0.6)
    assert model.score_batch(["<s> red", "red"], bos=False, eos=False) == pytest.approx(
        [-0.2, -0.5]
    )
    mixed = rnnlm_cli.load(CASES / "ok.arpa", mix=CASES / "ok.arpa", mix_weight=0.5)
    assert mixed.order == 2 and mixed.score("red", bos=False, eos=False) == pytest.approx(-0.5)


def test_a_run_and_its_arpa_file_agree_on_an_upper_case_unk(cli):
    text = CASES / "upper_unk.txt"
    cli("ngram", text, "--tokenizer", "word", "--arpa", "u.arpa", "--out", "r")
    run, arpa = (cli("eval", text, "-m", model, "--json").json for model in ("r", "u.arpa"))
    assert (
        run["log10_prob"] == pytest.approx(arpa["log10_prob"], 1e-5) and run["oov"] == arpa["oov"]
    )


@pytest.mark.parametrize("exact_loss", [plain_loss, fast_loss])
def test_the_training_loss_is_summed_in_fp32_under_mixed_precision(exact_loss):
    network = random_model(cell="elman", embedding=4).batched.network
    ids = torch.full((3000, 1), 4)
    with torch.autocast("cpu", torch.bfloat16):
        h = network(ids[:1])[0][0].repeat(3000, 1)
        loss = exact_loss(h, network.output_weight, network.output_bias, ids[:, 0])
        one = exact_loss(h[:1], network.output_weight, network.output_bias, ids[0])
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(3000 * one.item(), rel=1e-5)
