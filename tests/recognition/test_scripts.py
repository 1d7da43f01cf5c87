"""Letter case and the ends of words, in languages other than English."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import srt

import rnnlm_cli
from rnnlm_cli.text.normalise import uppered
from tests.recognition.test_search import spoken
from tests.tools import CASES, write

TURKISH = CASES / "turkish_capital_labels"


def labels_of(text):
    return ["<pad>", "|", *sorted(set(text) - {" "})]


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_turkish_capitals_are_read_as_their_own_small_letters(cli, tokenizer):
    cli("ngram", TURKISH / "text.txt", "--lowercase", "--tokenizer", tokenizer, "--out", "runs/m")
    assert cli("decode", TURKISH / "scores").out == "clip " + (TURKISH / "right.txt").read_text(
        "utf-8"
    )
    case = CASES / "turkish_reference"
    result = cli("decode", case / "scores", "--reference", case / "ref.txt", "--json")
    assert result.json["wer_after"] == 0 and "Warning" not in result.err
    model = rnnlm_cli.load("runs/m")
    assert (
        model.score("İÇERİDE IŞIKLI")
        == model.score("içeride ışıklı")
        > model.score("içeride işikli")
    )


def test_a_turkish_model_of_capitals_reads_small_letters(cli):
    text = uppered((TURKISH / "text.txt").read_text("utf-8"), "ı")
    cli("ngram", write("t", text), "--tokenizer", "word", "--out", "m")
    labels = labels_of("bir şiir bitirdiı")
    scores = spoken("bir şiir bitirdi", labels, {5: "ı"})
    assert rnnlm_cli.load("m").decode(scores, labels) == "bir şiir bitirdi"


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
@pytest.mark.parametrize(
    "said, spelt",
    [
        ("ο κόσμος προσέχει", str.upper),
        ("친구는 책을 읽었다", lambda text: unicodedata.normalize("NFD", text)),
    ],
)
def test_a_letter_is_not_judged_while_the_next_may_change_it(cli, tokenizer, said, spelt):
    cli("ngram", write("t", f"{said}\n" * 50), "--tokenizer", tokenizer, "--out", "m")
    labels = labels_of(spelt(said))
    scores = spoken(spelt(said), labels)
    scores[::2, 0] = -1  # each letter may be a blank
    found = rnnlm_cli.load("m").decode(scores, labels, beam=2)
    assert found == unicodedata.normalize("NFC", spelt(said))


def test_jamo_can_write_syllables(cli):
    case = CASES / "jamo_warning"
    cli("ngram", case / "text.txt")
    result = cli("decode", case / "scores", "--reference", case / "ref.txt", "--json")
    assert result.json["wer_after"] == 0 and "Warning" not in result.err


def subtitle_lines(cli, case):
    cli("decode", case / "scores", "--frame-seconds", 0.04, "--out", "a.srt")
    cues = srt.parse(Path("a.srt").read_text("utf-8"))
    return [line for cue in cues for line in cue.content.split("\n")]


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_thai_with_spaces_has_whole_words(cli, tokenizer):
    case = CASES / "thai_words"
    cli("ngram", case / "text.txt", "--tokenizer", tokenizer, "--out", "runs/m")
    right = (case / "right.txt").read_text("utf-8").split()
    (transcript,) = cli("decode", case / "scores", "--json").json["transcripts"]
    assert [word["word"] for word in transcript["words"]] == right
    assert " ".join(subtitle_lines(cli, case)).split() == right

    model = rnnlm_cli.load("runs/m")
    assert model.choose([[word] for word in right[:3]]) == " ".join(right[:3])
    stream = model.decoder(case / "scores" / "vocab.json")
    for frame in np.load(case / "scores" / "clips.npz")["clip"]:
        final = [word.word for word in stream.feed(frame[None]).words if word.final]
        assert final == right[: len(final)]
    assert [word.word for word in stream.finish().words] == right


def test_chinese_has_words_where_the_recogniser_writes_spaces_between_them(cli, chinese_run):
    write("labels.json", json.dumps(labels := labels_of("老周喜欢喝绿茶")))
    for said, words in [("老周 喜欢 喝 绿茶", str.split), ("老周喜欢喝绿茶", list)]:
        np.save("clip.npy", spoken(said, labels))
        report = cli("decode", "clip.npy", "--labels", "labels.json", "-m", chinese_run, "--json")
        assert [word["word"] for word in report.json["transcripts"][0]["words"]] == words(said)


def test_a_line_of_subtitles_ends_at_a_mark(cli):
    case = CASES / "chinese_subtitles"
    cli("ngram", case / "text.txt")
    lines = subtitle_lines(cli, case)
    assert len(lines) == 4 and all(line.endswith("。") for line in lines)
