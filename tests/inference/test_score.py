import csv
import math
import subprocess

import numpy as np
import pytest

import rnnlm_cli
from tests.tools import CASES, CHINESE, ENGLISH, advice, finish, start, write

TEXT = "The sea is calm.\n\nx\nMara keeps the lighthouse\nThe sea is calm.\n"


def table(result):
    return list(csv.DictReader(result.out.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.fixture(params=["word_run", "bpe_run", "stream_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_a_row_for_every_line_in_order_and_repeats_score_alike(cli, run):
    rows = cli("score", "-", "-m", run, "--json", stdin=TEXT).rows
    assert [row["text"] for row in rows] == TEXT.splitlines() and rows[1]["tokens"] == 1
    model = rnnlm_cli.load(run)
    alone = [model.score(line) for line in TEXT.splitlines()]
    assert [row["log10_prob"] for row in rows] == pytest.approx(alone, 1e-5)


@pytest.mark.parametrize("flag, column", [("--per-token", "text"), ("--per-word", "word")])
def test_tokens_and_words_add_up_to_their_line_and_spell_it(cli, run, flag, column):
    rows = table(cli("score", "-", "-m", run, flag, stdin=TEXT))
    for number, line in enumerate(cli("score", "-", "-m", run, "--json", stdin=TEXT).rows, 1):
        own = [row for row in rows if row["sentence_id"] == str(number)]
        bits = sum(float(row["surprisal"]) for row in own)
        assert bits == pytest.approx(-line["log10_prob"] * math.log2(10), 1e-4)
        assert "".join(row[column] for row in own[:-1]) == line["text"].replace(" ", "")
        assert int(own[-1]["word_id"]) == len(line["text"].split()) + 1


def test_the_per_token_table_is_lm_zoos_with_entropy(cli, word_run):
    rows = table(cli("score", "-", "-m", word_run, "--per-token", stdin="The Zebra\n"))
    assert list(rows[0])[:4] == ["sentence_id", "token_id", "token", "surprisal"]
    assert [(r["token"], r["oov"]) for r in rows] == [("the", "0"), ("<unk>", "1"), ("<eos>", "0")]
    p = np.array([p for _, p in rnnlm_cli.load(word_run).next_tokens("the", top=None)])
    assert float(rows[1]["entropy"]) == pytest.approx(-(p * np.log2(p)).sum(), 1e-4)


def test_context_carries_the_state_to_a_blank_line(cli, stream_run):
    def scores(text, *flags):
        rows = cli("score", "-", "-m", stream_run, "--json", *flags, stdin=text).rows
        return [row["log10_prob"] for row in rows]

    alone, carried = scores(TEXT), scores(TEXT, "--context")
    assert carried[:3] == pytest.approx(alone[:3]) and carried[4] != pytest.approx(alone[4])
    passage = TEXT.split("\n\n")[1]
    whole = cli("eval", "-", "-m", stream_run, "--json", stdin=passage).json
    bits = whole["bits_per_character"] * len(passage)
    assert sum(carried[2:]) == pytest.approx(-bits * math.log10(2))


def test_subwords_that_were_learnt_without_spaces_still_read_and_write_one(cli):
    cli("ngram", CHINESE, "--tokenizer", "bpe", "--out", "n")
    model = rnnlm_cli.load("n")
    for prompt in ["a b", "老周 ", "a▁b c"]:
        assert model.sample(prompt, max_tokens=3, seed=0)[0].text.startswith(prompt)
    words = cli("score", "-", "-m", "n", "--per-word", "--json", stdin="a b▁").json["per_word"]
    # A space takes three bytes, and counts towards the word after it.
    assert [(word["word"], word["tokens"]) for word in words] == [("a", 1), ("b▁", 7), ("<eos>", 1)]
    *_, (last_step, _, _) = model.full_scores("老周 a", eos=False)
    assert dict(model.next_tokens("老周 ", top=None))["<0x61>"] == pytest.approx(
        10**last_step, 1e-4
    )


def test_a_pipe_is_answered_line_by_line_and_may_close_early(cli):
    cli("ngram", ENGLISH, "--out", "n")
    process = start("score", "-", "-m", "n", "--json", stdin=subprocess.PIPE)
    print("the sea", file=process.stdin, flush=True)
    assert "the sea" in process.stdout.readline()
    finish(process)
    process = start("score", write("big.txt", "the sea\n" * 50_000), "-m", "n")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(100), process.stderr.read()) == (0, "")


def test_a_mixture_interpolates_token_by_token_and_its_fitted_weight_is_best(cli, word_run):
    cli("ngram", ENGLISH, "--tokenizer", word_run, "--out", "n", "--arpa", "n.arpa")

    def probabilities(*model):
        rows = table(cli("score", "-", "--per-token", "-m", *model, stdin=TEXT.lower()))
        return np.array([2 ** -float(row["surprisal"]) for row in rows])

    expected = 0.7 * probabilities(word_run) + 0.3 * probabilities("n")
    for second in ("n", "n.arpa"):
        assert probabilities(word_run, "--mix", second, "--mix-weight", 0.3) == pytest.approx(
            expected, 1e-4
        )
    command = ["eval", word_run / "valid.txt", "-m", word_run, "--mix", "n", "--json"]
    weight = f"{cli(*command).json['mix_weight']:.9f}"
    fitted = cli(*command, "--mix-weight", weight).json["perplexity"]
    assert all(
        fitted <= cli(*command, "--mix-weight", w).json["perplexity"] + 1e-3 for w in (0, 0.5, 1)
    )


def test_an_ngram_takes_the_split_of_the_run_it_is_to_mix_with_or_gives_a_training_figure(cli):
    for out, seed in [("a", 0), ("b", 1)]:
        cli(
            "ngram",
            CASES / "plain.txt",
            "--tokenizer",
            CASES / "words.txt",
            "--out",
            out,
            "--seed",
            seed,
        )
    result = cli("eval", "-m", "a", "--mix", "b")
    err = result.err
    assert "training figure" in result.out and "weight 0.500, which is not fitted" in err
    command = [CASES / "plain.txt" if word == "CORPUS" else word for word in advice(err)]
    assert "--seed has no effect" in cli(*command, "--out", "same", "--seed", 1).err
    assert "training figure" not in cli("eval", "-m", "a", "--mix", "same").out
