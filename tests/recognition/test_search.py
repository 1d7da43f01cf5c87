"""The search against a sum over every alignment."""

import itertools
import math
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli import Model, RnnlmWarning
from rnnlm_cli.inference import tree
from rnnlm_cli.recognition import guard
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation.brute_force import tiny
from tests.tools import CHINESE, random_model, write

LETTERS, PIECES = ["<pad>", "a", "b", "|"], ["▁a", "b", "▁ab", "<unk>", "<blk>"]


def brute_force(model, probs, labels, weight, bonus, hotwords=(), unspaced=False):
    sums = Counter()
    for path in itertools.product(range(len(labels)), repeat=len(probs)):
        text = "".join(labels[label] for label, _ in itertools.groupby(path))
        text = " ".join(re.sub("[|▁]", " ", re.sub(r"<\w+>", "", text)).split())
        sums[text] += math.prod(probs[frame, label] for frame, label in enumerate(path))
    scores = {}
    for text, score in zip(sums, model.score_batch(sums), strict=True):
        log_prob = score * math.log(10)
        if not model._model.scores_spellings:  # as with an ARPA file
            log_prob += model._model.tokenizer.spelling_log_probs([text]).sum()
        words = text if unspaced else text.split()
        scores[text] = math.log(sums[text]) + weight * log_prob + bonus * len(words)
        scores[text] += 3 * sum(len(re.findall(rf"(?=\b{h}\b)", text)) for h in hotwords)
    return scores


def decoded(model, probs, labels, weight, bonus, **options):
    return model.decode(
        probs, labels, beam=5000, nbest=5000, lm_weight=weight, word_bonus=bonus, **options
    )


def random_probs(labels, frames=5, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(len(labels)), frames)


def spoken(text, labels, doubt=None):
    """Each character clearly, then a blank. `doubt` maps a place to a slightly likelier label."""
    scores = np.full((2 * len(text), len(labels)), -20.0)
    scores[1::2, 0] = 0
    for position, character in enumerate(text.replace(" ", "|")):
        scores[2 * position, labels.index(character)] = 0
    for position, character in (doubt or {}).items():
        scores[2 * position, labels.index(character)] = 0.5
    return scores


@pytest.mark.parametrize("labels", [LETTERS, PIECES], ids=["letters", "pieces"])
@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
@pytest.mark.parametrize("kind", ["word", "char", "piece"])
def test_a_wide_beam_gives_the_sum_over_all_alignments(kind, form, labels):
    model = Model(tiny(kind, form, lookup_rows=20))
    for seed, (weight, bonus) in enumerate([(0, 0), (0.7, 1.5)]):
        probs = random_probs(labels, seed=seed)
        expected = brute_force(model, probs, labels, weight, bonus)
        found = decoded(model, probs, labels, weight, bonus)
        assert dict(found) == pytest.approx(expected, abs=1e-3)
        assert found[0][0] == max(expected, key=expected.get)


def test_also_with_learnt_subwords_hotwords_and_no_room_to_keep_predictions(bpe_run, monkeypatch):
    monkeypatch.setattr(tree, "_MOST_KEPT", 1)
    model, labels = rnnlm_cli.load(bpe_run), ["<pad>", "a", "T", "t", "|"]
    probs, hotwords = random_probs(labels), ["(?i:at)", "(?i:a a)"]
    found = decoded(model, probs, labels, 0.5, 1, hotwords=["At", "a  a"], hotword_bonus=3)
    assert dict(found) == pytest.approx(
        brute_force(model, probs, labels, 0.5, 1, hotwords), abs=1e-3
    )


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_chinese_needs_no_separator(kind, monkeypatch):
    monkeypatch.setattr(guard, "_FOR_NAMES_NATS", math.inf)  # an untrained model is refused
    text = CHINESE.read_text("utf-8")
    tokenizer = learn_subwords(text.split("\n"), 900, False) if kind == "bpe" else None
    model, labels = (
        Model(random_model(sorted(set(text)), "char", tokenizer)),
        ["<blank>", *"老周茶馆"],
    )
    probs = random_probs(labels)
    expected = brute_force(model, probs, labels, 0.6, 2, unspaced=True)
    assert dict(decoded(model, probs, labels, 0.6, 2)) == pytest.approx(expected, abs=1e-3)

    said = "".join(text.split())[:150]  # long enough for earlier tokens to be settled
    labels = ["<blank>", *sorted(set(said))]
    ((found, score),) = model.decode(
        spoken(said, labels), labels, lm_weight=0.1, word_bonus=0, nbest=1
    )
    assert found == said and score == pytest.approx(
        0.1 * math.log(10) * model.score(said), abs=1e-2
    )


def test_a_model_of_chinese_words_reads_the_longest_that_fit():
    model, labels = Model(random_model(["老周", "老", "茶馆", "周"])), ["<pad>", *"老周茶馆"]
    scores = spoken("老周茶馆老" * 8, labels)
    ((_, score),) = model.decode(scores, labels, lm_weight=0.1, word_bonus=0, nbest=1)
    assert score == pytest.approx(0.1 * math.log(10) * model.score("老周 茶馆 老 " * 8), abs=1e-3)


def test_letters_among_the_labels_change_nothing_for_chinese():
    model, labels = Model(random_model(["老周", "老", "茶馆", "周"])), ["<pad>", *"老周茶馆"]
    scores, english = spoken("周老周茶馆", labels), [f"▁word{n}" for n in range(30)]
    wider = np.pad(scores, [(0, 0), (0, 30)], constant_values=-99)
    options = {"hotwords": ["老周"], "nbest": 1}
    expected = dict(model.decode(scores, labels, **options))
    assert dict(model.decode(wider, labels + english, **options)) == pytest.approx(expected)


def test_a_character_may_come_as_bytes(chinese_run):
    labels = ["<blk>", "▁", "周", *(f"<0x{byte:02X}>" for byte in "茶".encode())]
    assert rnnlm_cli.load(chinese_run).decode(30 * np.eye(6)[[1, 3, 4, 0, 5, 2]], labels) == "茶周"


def test_the_model_settles_a_doubt_and_a_hotword_overrules_it(word_run):
    model, labels = rnnlm_cli.load(word_run), ["<pad>", *"THEFRYAB|"]
    scores = spoken("THE FERRY", labels, {5: "A"})
    assert model.decode(scores, labels, lm_weight=0) == "THE FARRY"
    assert model.decode(scores, labels) == "THE FERRY"
    assert model.decode(scores, labels, hotwords=["Farry"], hotword_bonus=20) == "THE FARRY"
    assert model.decode(scores, labels, hotwords=["Far", "arry"], hotword_bonus=20) == "THE FERRY"
    with pytest.warns(RnnlmWarning, match="cannot spell these hotwords.*Zoe"):
        model.decode(scores, labels, hotwords=["Zoe"])


def test_the_model_overrules_only_a_recogniser_that_has_been_in_doubt(cli):
    cli("ngram", write("t", "the ferry the ferry\n" * 50), "--tokenizer", "word", "--out", "m")
    model, labels = rnnlm_cli.load("m"), ["<pad>", *"thefrya|"]
    clear = spoken("the ferry " * 5 + "the farry", labels) + 3
    clear[-8, labels.index("e")] = 0
    unclear = clear.copy()
    unclear[:100:2, 0] = 2
    assert model.decode(clear, labels).endswith("farry")
    assert model.decode(unclear, labels).endswith("ferry")
    assert model.decode(clear, labels, lm_weight=1.2).endswith("ferry")
    assert model.decode(clear, labels, hotwords=["ferry"]).endswith("ferry")


def test_a_small_model_of_another_field_adds_no_errors(cli, shared):
    text = (shared / "ctc" / "lm_train.earnings.txt").read_text("utf-8")[:300_000]
    cli("ngram", write("calls.txt", text), "--tokenizer", "word")
    clips = shared / "ctc" / "librispeech"
    report = cli("decode", f"{clips}.npz", "--reference", f"{clips}.ref.txt", "--json").json
    assert report["wer_change"] < 0.2


def test_a_word_is_judged_before_it_ends(word_run):
    labels = ["<pad>", *"thefrya|"]
    assert (
        rnnlm_cli.load(word_run).decode(spoken("ferry", labels, {2: "y"}), labels, beam=1)
        == "ferry"
    )


def test_the_model_reads_the_text_in_its_own_letter_case():
    model, probs = Model(tiny("char")), random_probs(LETTERS)
    upper = decoded(model, probs, ["<pad>", "A", "B", "|"], 1, 0)
    assert {text.lower(): s for text, s in upper} == dict(decoded(model, probs, LETTERS, 1, 0))
    assert all(text == text.upper() for text, _ in upper)


def test_steps_are_batched_and_none_is_taken_twice(monkeypatch):
    inner, columns = tiny("char"), []
    model = Model(inner)
    model.decode(random_probs(LETTERS), LETTERS)  # the guard takes its own steps, once
    predict = inner.predict
    monkeypatch.setattr(inner, "predict", lambda i, s: columns.append(i.size) or predict(i, s))
    texts = [text for text, _ in decoded(model, random_probs(LETTERS), LETTERS, 1, 0)]
    assert sum(columns) == len({text[:n] for text in texts for n in range(len(text) + 1)})
    assert len(columns) <= 2 * 5 + 1


def test_what_the_beam_leaves_behind_is_freed(monkeypatch):
    monkeypatch.setattr(tree, "_MOST_KEPT", 20)
    model, peaks = Model(tiny("char")), []
    for frames in (1, 200, 800):
        probs = random_probs(LETTERS, frames)
        tracemalloc.start()
        model.decode(probs, LETTERS, beam=8)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 600 * 1000
