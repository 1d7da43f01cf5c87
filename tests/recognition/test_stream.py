"""Word times against every alignment, and streams against whole clips."""

import gc
import itertools

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli import InputError, Model
from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.inference import tree
from tests.inference.generation.brute_force import tiny
from tests.recognition.test_search import LETTERS, PIECES, random_probs, spoken
from tests.tools import ENGLISH

LABELS = ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyz"]
WORDS = [word for word in ENGLISH.read_text("utf-8").lower().split() if word.isalpha()]


def noisy(words, seed=0):
    scores = spoken(" ".join(words), LABELS) / 2
    return (scores + np.random.default_rng(seed).normal(0, 2, scores.shape)).astype("f4")


def streamed(model, scores, labels, cuts=(), **options):
    stream = model.decoder(labels, **options)
    return [*map(stream.feed, np.split(scores, cuts)), stream.finish()]


def timed_words(path, labels):
    words, is_open = [], False
    frame = 0
    for label, run in itertools.groupby(path):
        start, frame = frame, frame + len(list(run))
        for letter in "" if labels[label].startswith("<") else labels[label]:
            if letter in "|▁":
                is_open = False
            elif is_open:
                words[-1] = (words[-1][0] + letter, words[-1][1], frame)
            else:
                words.append((letter, start, frame))
                is_open = True
    return words


@pytest.mark.parametrize("labels", [LETTERS, PIECES], ids=["letters", "pieces"])
@pytest.mark.parametrize("seed", range(6))
def test_frames_are_those_of_the_best_alignment_of_the_chosen_text(labels, seed):
    probs = random_probs(labels, 6, seed)
    found = streamed(Model(tiny("char")), probs, labels, beam=5000, word_bonus=2)[-1]
    paths = itertools.product(range(len(labels)), repeat=6)
    fitting = [p for p in paths if [w for w, *_ in timed_words(p, labels)] == found.text.split()]
    best = max(fitting, key=lambda path: probs[range(6), path].prod())
    assert [(w.word, w.start_frame, w.end_frame) for w in found.words] == timed_words(best, labels)
    assert all(0 <= word.confidence <= 1 and word.start is None for word in found.words)


@pytest.mark.parametrize("convert", [np.array, log_softmax, lambda x: np.exp(log_softmax(x))])
def test_cuts_change_nothing_and_final_words_never_change(word_run, convert):
    model, scores = rnnlm_cli.load(word_run), convert(noisy(WORDS[:60]))
    whole = streamed(model, scores, LABELS, frame_seconds=0.02)[-1]
    assert whole.text == model.decode(scores, LABELS)
    assert [word.word for word in whole.words] == whole.text.split()
    assert whole.words[-1].end == pytest.approx(0.02 * whole.words[-1].end_frame)
    random_cuts = np.sort(np.random.default_rng(0).integers(len(scores), size=40))
    for cuts in (range(len(scores)), random_cuts):
        *so_far, finished = streamed(model, scores, LABELS, cuts, frame_seconds=0.02)
        assert finished == whole
        for frames, transcript in zip(cuts, so_far, strict=False):
            final = [word for word in transcript.words if word.final]
            assert final == whole.words[: len(final)] == transcript.words[: len(final)]
            assert all(word.final for word in transcript.words if word.end_frame < frames - 150)
            assert transcript.text == " ".join(word.word for word in transcript.words)


def test_asking_for_a_list_does_not_change_the_best_text(word_run):
    model = rnnlm_cli.load(word_run)
    for seed in range(8):
        scores = noisy(WORDS[:30], seed)
        texts, totals = zip(*model.decode(scores, LABELS, nbest=5), strict=True)
        assert texts[0] == model.decode(scores, LABELS) and len(set(texts)) == len(texts) > 1
        assert list(totals) == sorted(totals, reverse=True)


def test_the_text_so_far_has_the_latest_frames(word_run):
    stream = rnnlm_cli.load(word_run).decoder(LABELS)
    assert stream.feed(spoken("the fer", LABELS)).text == "the fer"
    assert stream.feed([]).text == "the fer"
    assert stream.feed(spoken("ry ", LABELS)).text == "the ferry"
    assert all(word.final for word in stream.feed(spoken("a" * 40, LABELS)[1::2]).words)
    assert stream.finish() == stream.finish()
    with pytest.raises(InputError, match="finished"):
        stream.feed(spoken("a", LABELS))
    assert rnnlm_cli.load(word_run).decoder(LABELS).finish().words == []


def test_a_doubtful_word_has_the_lower_confidence(word_run):
    scores = spoken("the ferry comes", LABELS, {5: "a"})
    the, ferry, comes = streamed(rnnlm_cli.load(word_run), scores, LABELS, lm_weight=0)[-1].words
    assert ferry.confidence < 0.6 < 0.9 < min(the.confidence, comes.confidence)


def test_chinese_has_a_word_for_each_character_also_in_bytes_and_pieces(chinese_run):
    labels = ["<blk>", "老周", "喝", *(f"<0x{byte:02X}>" for byte in "茶".encode())]
    scores = 30 * np.eye(6)[[1, 1, 0, 2, 3, 4, 0, 5, 0] * 20]
    *so_far, found = streamed(rnnlm_cli.load(chinese_run), scores, labels, range(len(scores)))
    assert found.text == "老周喝茶" * 20 and so_far[-1].words[60].final
    expected = [("老", 0, 2), ("周", 0, 2), ("喝", 3, 4), ("茶", 4, 8)]
    assert [(w.word, w.start_frame, w.end_frame) for w in found.words] == [
        (word, start + 9 * n, end + 9 * n) for n in range(20) for word, start, end in expected
    ]


def test_the_first_frames_decide_the_kind_and_nothing_is_trimmed(word_run):
    model, logits = rnnlm_cli.load(word_run), spoken("the ferry", LABELS) + 3
    stream = model.decoder(LABELS)
    stream.feed(logits)
    stream.feed(np.zeros((3, len(LABELS))))
    assert stream.feed(spoken(" sea", LABELS)).words[-1].end_frame == len(logits) + 3 + 7

    stream = model.decoder(LABELS)
    stream.feed(np.exp(log_softmax(logits)))
    for frames, cause in [
        (logits, "began with probabilities"),
        (np.ones((2, 5)), "5 columns"),
        (np.full((1, len(LABELS)), np.nan), "NaN in frame 18"),
    ]:
        with pytest.raises(InputError, match=cause):
            stream.feed(frames)
    assert stream.finish().text == "the ferry"


def test_a_sure_beginning_does_not_hide_the_base_of_logarithms(word_run):
    scores = np.concatenate([5 * spoken("a" * 20, LABELS)[1::2], noisy(WORDS[:30])])
    model = rnnlm_cli.load(word_run)
    found = streamed(model, log_softmax(scores) / np.log(10), LABELS, [20])[-1]
    assert found.text == model.decode(scores, LABELS)


def test_a_stream_refuses_what_decode_refuses(word_run):
    model = rnnlm_cli.load(word_run)
    with pytest.raises(InputError, match="labels"):
        streamed(model, noisy(WORDS[:99]), [*LABELS[:2], *LABELS[:1:-1]], range(0, 900, 50))
    with pytest.raises(InputError, match="only the best text"):
        model.decoder(LABELS, nbest=2)


def test_a_stream_warns_of_padding(word_run):
    stream = rnnlm_cli.load(word_run).decoder(LABELS)
    stream.feed(spoken("the ferry", LABELS))
    with pytest.warns(rnnlm_cli.RnnlmWarning, match="padding"):
        stream.feed(np.zeros((3, len(LABELS))))


def test_only_the_words_pile_up(word_run, monkeypatch):
    monkeypatch.setattr(tree, "_MOST_KEPT", 50)
    stream, scores = rnnlm_cli.load(word_run).decoder(LABELS, beam=8), noisy([*WORDS[:40], ""])

    def objects_after(feeds):
        words = [stream.feed(scores).words for _ in range(feeds)][-1]
        return np.array([len(words), len(gc.get_objects())])

    gc.disable()  # what the search leaves behind must go by itself
    try:
        before = objects_after(4)
        more_words, more_objects = objects_after(8) - before
    finally:
        gc.enable()
    assert more_words > 300 and more_objects < 1.5 * more_words
