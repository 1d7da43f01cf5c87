"""Labels as each toolkit saves them give the sentence, or an error whose remedy works."""

import json
import string

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.recognition.test_spoken_text import LABELS, LETTERS, sure
from tests.tools import ENGLISH, write

SAID = "the ferry leaves"
ABC = list(string.ascii_lowercase)
IDS = {label: id_ for id_, label in enumerate(LABELS)}
LAST = [*LETTERS, "<pad>"]
PIECES = [[label.replace("|", "▁"), -1.5] for label in LETTERS]


def lines(rows):
    return "\n".join(rows) + "\n"


def numbered(labels, form="{} {}"):
    return lines(form.format(label, id_) for id_, label in enumerate(labels))


@pytest.fixture
def decode(cli, word_run):
    def run(columns, *flags, status=0):
        np.save("clip.npy", sure(SAID, columns, columns.index("<pad>")))
        result = cli("decode", "clip.npy", "-m", word_run, *flags, status=status)
        assert status or result.out == f"clip {SAID}\n"
        return result.err

    return run


CASES = {
    "added tokens": (LABELS, {"vocab.json": IDS, "added_tokens.json": {"<s>": 28, "</s>": 29}}),
    "padded": (LABELS, {"vocab.json": {label + " ": id_ for label, id_ in IDS.items()}}),
    "some padded": (LABELS, {"vocab.json": [f" {x}\n" if x in "|e" else x for x in LABELS]}),
    "mms": (
        LABELS,
        {
            "vocab.json": {"deu": {"<pad>": 0, "ä": 1}, "eng": IDS},
            "tokenizer_config.json": {"target_lang": "eng"},
        },
    ),
    "tokenizer": (LABELS, {"tokenizer.json": {"model": {"vocab": IDS}}}),
    "parakeet": (
        LAST,
        {
            "tokenizer.json": {
                "added_tokens": [{"id": 27, "content": "<pad>"}],
                "model": {"vocab": PIECES},
            }
        },
    ),
    "icefall": (LABELS, {"tokens.txt": numbered(["<blk>", "▁", *ABC, "#0", "#1"])}),
    "nemo": (["x0", *LAST], {"labels.txt": lines(["<pad>", *LETTERS])}),
    "sentencepiece": (LAST, {"labels.txt": lines(f"{x}\t{score}" for x, score in PIECES)}),
    "paddle": (["<pad>", *ABC, "#", "x0", " "], {"labels.txt": lines([*ABC, "#", "|"])}),
    "deepspeech": (
        [" ", "#", *ABC, "<pad>"],
        {"alphabet.txt": lines(["# A remark.", " ", "\\#", *ABC, "# The end."])},
    ),
    "speechbrain": (
        LABELS,
        {
            "label_encoder.txt": numbered(["<blank>", " ", *ABC], "{!r} => {}")
            + "================\n'starting_index' => 0\n'blank_label' => '<blank>'\n"
        },
    ),
    "fairseq": (
        ["<pad>", "x1", "x2", "x3", *LETTERS],
        {"dict.ltr.txt": lines(f"{x} {9000 - n // 2}" for n, x in enumerate(LETTERS))},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_toolkits_file_is_found_and_read(decode, case):
    columns, files = CASES[case]
    for line_end in ("\n", "\r\n"):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            write(name, text.replace("\n", line_end).encode())
        decode(columns)


def test_a_sentencepiece_model_gives_its_pieces(word_run):
    pieces = learn_subwords(ENGLISH.read_text("utf-8").lower().split("\n"), 400, False)
    path = [*pieces.look_up([SAID])[0], len(pieces)]
    scores = 30 * np.eye(len(pieces) + 1)[path]
    assert rnnlm_cli.load(word_run).decode(scores, write("t.model", pieces.model)) == SAID


def test_each_refusal_has_a_remedy_that_works(decode):
    write("vocab.json", json.dumps({"eng": IDS, "deu": {"<pad>": 0}}))
    assert '{"target_lang": "eng"}' in decode(LABELS, status=2)
    write("tokenizer_config.json", '{"target_lang": "eng"}')
    decode(LABELS)

    write("vocab.json", json.dumps({label: IDS[label] for label in LABELS[:-1]}))
    assert "added_tokens.json" in decode(LABELS, status=2)
    write("added_tokens.json", '{"z": 27}')
    decode(LABELS)

    paddle = ["<pad>", *LETTERS]  # without the added space
    assert "--blank 0" in decode(paddle, "--labels", write("l", lines(LETTERS)), status=2)
    decode(paddle, "--labels", "l", "--blank", 0)

    for other in ("labels: a b c\n", '{"labels": ["a"], "rate": 1}', "a 1\nb 2\n"):
        assert "a JSON list" in decode(LABELS, "--labels", write("l", other), status=2)
    decode(LABELS, "--labels", write("l", json.dumps(LABELS)))


def test_a_label_that_writes_text_is_never_dropped(decode):
    write("labels.txt", lines([*LABELS, "é", "<s>"]))
    assert "28 columns, and there are 30 labels" in decode(LABELS, status=2)


def test_a_number_that_is_also_a_label_is_not_settled_in_silence(decode):
    columns = ["<pad>", "0", "1", *LETTERS]
    write("vocab.json", json.dumps(["blank", *columns[1:]]))
    assert "column 0 ('blank')" in decode(columns, "--blank", 0)
    write("vocab.json", json.dumps(["*", *columns[1:]]))
    assert "label:0 or --blank column:0" in decode(columns, "--blank", 0, status=2)
    decode(columns, "--blank", "column:0")
    decode(["x0", "<pad>", *columns[2:]], "--blank", "label:0")
