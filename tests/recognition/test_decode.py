"""The command: its inputs, its reports and its errors."""

import csv
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jiwer
import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.arrays import log_softmax
from tests.recognition.clips import CLIPS, LABELS, TRUTH
from tests.recognition.test_search import spoken
from tests.tools import ENGLISH, ROOT, write

LINES = "one THE FERRY\ntwo THE SEA\nnone\n"


@pytest.mark.parametrize(
    "kind, convert",
    [
        ("logits", lambda x: x + 3),
        ("logits", lambda x: np.asfortranarray(x + 3, "f2")[None]),
        ("log probabilities", log_softmax),
        ("logits", lambda x: np.pad(x + 3, [(0, len(x)), (0, 0)], constant_values=-np.inf)),
        ("probabilities", lambda x: np.exp(log_softmax(x)).astype("f2")),
        ("probabilities", lambda x: np.pad(np.exp(log_softmax(x)), [(0, len(x)), (0, 0)])),
    ],
)
def test_every_kind_of_scores_gives_the_same(decode, kind, convert):
    np.savez_compressed("other.npz", **{id_: convert(x) for id_, x in CLIPS.items()})
    result = decode("other.npz")
    assert result.out == LINES and f"3 clips of {kind}," in result.err
    assert "column 0 ('<pad>'), and '|' separates words" in result.err


def test_several_processes_give_what_one_gives_and_warn_once(decode, word_run):
    np.savez("many.npz", **{f"{id_}{n}": x for n in range(5) for id_, x in CLIPS.items()})
    flags = ["many.npz", "--nbest", 3, "--hotwords", write("names", "Farry\nZoe\n"), "--threads"]
    one, two = decode(*flags, 1), decode(*flags, 2)
    assert one.out == two.out and two.out.count("THE SEA\n") == 5
    assert two.err.count("Warning") == 1 and "Zoe" in two.err
    # Without torch in its process, the command starts its helpers in another way.
    command = [sys.executable, "-m", "rnnlm_cli", "decode", "-m", word_run, *flags, 2]
    alone = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    assert alone.stdout == one.out and alone.stderr.count("Warning") == 1


def test_a_folder_and_a_single_file(decode):
    Path("folder").mkdir()
    for id_, scores in CLIPS.items():
        np.save(f"folder/{id_} 1.npy", scores)
    assert decode("folder").out == "none_1\none_1 THE FERRY\ntwo_1 THE SEA\n"
    assert decode("folder", "--exclude", "*one*").out == "two_1 THE SEA\n"
    assert decode("folder/none 1.npy", "--labels", "vocab.json").out == "none_1\n"


@pytest.mark.parametrize(
    "name, text, flags",
    [
        ("l.txt", "\n".join(LABELS), []),
        ("l.txt", "\ufeff" + "\r\n".join(LABELS).replace("|", " ") + "\r\n\r\n", []),
        ("l.txt", "".join(f"{label} {n}\n" for n, label in enumerate(LABELS)), []),
        ("l.json", json.dumps(["", *LABELS[1:]]).replace("|", " "), []),
        ("l.txt", "\n".join(["-", *LABELS[1:]]), []),
        ("l.txt", "\n".join(LABELS[1:]), ["--blank", 0]),
        ("l.txt", "\n".join(["*", *LABELS[1:]]).replace("|", "+"), ["--blank=*", "--separator=3"]),
    ],
)
def test_labels_as_recognisers_save_them(decode, name, text, flags):
    assert decode("clips.npz", "--labels", write(name, text), *flags).out == LINES


def test_a_blank_that_is_not_listed_comes_last_and_a_wrong_one_is_refused(decode):
    np.save("nemo.npy", np.tile(np.roll(CLIPS["one"], -1, axis=1), (6, 1)))
    write("l.txt", "\n".join(LABELS[1:]))
    result = decode("nemo.npy", "--labels", "l.txt")
    assert "column 12 (not listed)" in result.err and "Warning" not in result.err
    assert "--blank 12" in decode("nemo.npy", "--labels", "l.txt", "--blank", 0, status=2).err


def test_hugging_faces_added_tokens_count_as_labels(decode):
    write("hf/vocab.json", json.dumps({label: n for n, label in enumerate(LABELS[:-1])}))
    write("hf/added_tokens.json", json.dumps({LABELS[-1]: len(LABELS) - 1}))
    assert decode("clips.npz", "--labels", "hf/vocab.json").out == LINES


@pytest.mark.parametrize(
    "pieces", ["▁the ▁fer ry", "the fer ##ry", "the fer@@ ry", "the</w> fer ry</w>"]
)
def test_subword_labels_in_each_convention(word_run, pieces):
    scores = 20 * np.eye(4)[[0, 3, 1, 1, 2]]
    assert rnnlm_cli.load(word_run).decode(scores, [*pieces.split(), "[PAD]"]) == "the ferry"


def test_error_rates_equal_jiwers(decode):
    report = decode("clips.npz", "--reference", "ref", "--json", "--out", "best").json
    assert Path("best").read_text() == LINES
    assert report["wer_before"] == 100 * jiwer.wer("the ferry the sea", "the farry the sea")
    assert (report["wer_after"], report["wer_oracle"], report["wer_change"]) == (0, 0, -25)
    assert (report["wer_change_low"], report["wer_change_high"]) == (-50, 0)
    assert "95% interval -50.00 to +0.00" in decode("clips.npz", "--reference", "ref").err


def test_tuning_finds_weights_that_give_its_result_again_and_says_what_it_used(decode):
    hard = CLIPS["one"].copy()
    hard[10, LABELS.index("A")] = 9  # the default weights cannot overrule this
    hard[9, LABELS.index("<unk>")] = -3  # without any doubt before it, no weights could
    np.savez("clips.npz", **{f"c{n}": hard if n < 5 else CLIPS["two"] for n in range(10)})
    write("ref", "".join(f"c{n} {TRUTH['one' if n < 5 else 'two']}\n" for n in range(10)))
    flags = ["clips.npz", "--reference", "ref", "--json"]
    assert decode(*flags).json["wer_after"] == 25
    tuned = decode(*flags, "--tune")
    assert tuned.json["wer_after"] == 0 and tuned.json["tuned"] and "cross-validated" in tuned.err
    again = decode(*flags, *tuned.err.rstrip(".\n").split()[-4:])
    assert again.json == tuned.json | {"tuned": False}
    assert decode(*flags, "--tune", "--word-bonus", 0.3).json["word_bonus"] == 0.3

    # What only one clip teaches is in the transcripts, but not in the error rate.
    np.savez("clips.npz", **{f"c{n}": CLIPS["one"] if n else hard for n in range(10)})
    write("ref", "".join(f"c{n} the ferry\n" for n in range(10)))
    assert decode(*flags, "--tune", "--out", "best").json["wer_after"] == 5
    assert "FARRY" not in Path("best").read_text()


def test_tuning_on_a_few_clips_gives_no_error_rate(decode):
    report = decode("clips.npz", "--reference", "ref", "--tune", "--json").json
    assert report["wer_after"] is report["wer_change"] is report["wer_change_low"] is None


def test_characters_that_the_labels_lack_get_a_warning(decode):
    marked = write("marked", "one The ferry!\ntwo THE SE-A\nnone\n")
    assert "count as errors: '-'." in decode("clips.npz", "--reference", marked).err


def test_case_and_punctuation_are_no_errors(decode):
    marked = write("marked", 'one "The ferry!"\ntwo The, sea...\nnone -\n')
    result = decode("clips.npz", "--reference", marked, "--json")
    assert result.json["wer_after"] == 0 and "Warning" not in result.err


def test_json_holds_the_transcripts_and_their_lists(decode):
    expected = [{"id": id_, "text": text.upper()} for id_, text in TRUTH.items()]
    transcripts = decode("clips.npz", "--json").json["transcripts"]
    assert [{"id": each["id"], "text": each["text"]} for each in transcripts] == expected
    assert decode("clips.npz", "--json", "--out", "o").json["transcripts"] == transcripts
    lines = ""
    for transcript in decode("clips.npz", "--json", "--nbest", 2).json["transcripts"]:
        for each in transcript["nbest"]:
            lines += f"{transcript['id']}\t{each['score']:.4f}\t{each['text']}\n"
    assert lines == decode("clips.npz", "--nbest", 2).out


@pytest.mark.parametrize("out, separator", [("o.csv", ","), ("o.TSV", "\t")])
@pytest.mark.parametrize("flags", [[], ["--nbest", 1]])
def test_a_table_is_real_and_rescore_reads_it_back(cli, decode, word_run, out, separator, flags):
    labels = [*LABELS, *"=,\"'"]
    said = {"=1+1": "=THE SEA", "a,é": '"THE", SEA', "'-b": "'THE SEA", "none": ""}
    clips = {id_: spoken(text, labels) for id_, text in said.items() if text}
    np.savez("odd.npz", **clips, none=np.zeros((0, len(labels))))
    named = ["--labels", write("l.json", json.dumps(labels)), "--lm-weight", 0]
    decode("odd.npz", *named, *flags, "--out", out)
    with Path(out).open(newline="", encoding="utf-8-sig") as file:
        rows = [(row["id"], row["text"]) for row in csv.DictReader(file, delimiter=separator)]
    assert rows == [
        ("'=1+1", "'=THE SEA"), ("a,é", '"THE", SEA'), ("''-b", "'THE SEA"), ("none", "")
    ]  # fmt: skip
    found = cli("rescore", out, "-m", word_run, "--json").json["transcripts"]
    assert found == [{"id": id_, "text": text} for id_, text in said.items()]
    if not flags:
        assert decode("odd.npz", *named, "--reference", out, "--json").json["wer_after"] == 0


def test_upper_case_labels_suit_a_lower_case_model_in_both_commands(cli, decode):
    lower = write("lower.txt", ENGLISH.read_text().lower().replace(".", "").replace(",", ""))
    cli("ngram", lower, "--tokenizer", "word", "--out", "low")
    assert cli("decode", "clips.npz", "-m", "low").out == LINES
    cli("decode", "clips.npz", "-m", "low", "--nbest", 2, "--lm-weight", 0, "--out", "list")
    assert cli("rescore", "list", "-m", "low", "--lm-weight", 0).out != LINES
    result = cli("rescore", "list", "-m", "low")
    assert result.out == LINES and "Warning" not in result.err


def test_out_replaces_nothing_that_is_read(decode):
    write("added_tokens.json", "{}")
    write("names/people.txt", "Farry\n")
    for out in ("added_tokens.json", "names/people.txt", "ref", "clips.npz"):
        flags = ["--hotwords", "names", "--reference", "ref", "--out", out]
        assert "also an input" in decode("clips.npz", *flags, status=2).err


def test_rescore_reads_the_n_best_list(cli, decode, word_run):
    rows = [line.split("\t") for line in decode("clips.npz", "--nbest", 2).out.splitlines()]
    assert [text for id_, _, text in rows if id_ == "one"] == ["THE FERRY", "THE FARRY"]
    for count in (1, 2):
        decode("clips.npz", "--nbest", count, "--out", "list")
        assert cli("rescore", "list", "-m", word_run, "--lm-weight", 0).out == LINES


def test_hotwords_come_from_a_file(decode):
    flags = ["--hotwords", write("hot", "\r\nFarry \r\n"), "--hotword-bonus", 20]
    assert "THE FARRY" in decode("clips.npz", *flags).out
    assert "no effect" in decode("clips.npz", *flags[2:]).err


class Unsafe:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    "scores, cause",
    [
        (CLIPS["one"].T, "18 columns, and there are 13 labels"),
        (CLIPS["one"][0], "shape [13]"),
        (np.stack([CLIPS["one"]] * 2), "each clip of a batch"),
        (np.where(np.arange(18)[:, None] == 4, np.nan, CLIPS["one"]), "NaN in frame 4"),
        (np.full((2, 13), -np.inf), "infinite"),
        (np.array([["a"]]), "numbers"),
        (np.array([Unsafe()]), "pickled"),
    ],
)
def test_bad_scores_are_named_before_anything_is_written(decode, scores, cause):
    np.savez("bad.npz", good=CLIPS["two"], bad=scores)
    result = decode("bad.npz", status=2)
    assert cause in result.err and "lip bad" in result.err and not result.out
    assert not Path("unpickled").exists()


def test_other_faults_are_named(decode):
    write("cut.npz", Path("clips.npz").read_bytes()[:300])
    for arguments, cause in [
        ([write("p.npy", pickle.dumps(Unsafe()))], "not a .npy"),
        (["cut.npz"], "damaged"),
        ([write("empty/a.txt", "").parent], "no .npy"),
        (["clips.npz", "--tune"], "--reference"),
        (["clips.npz", "--reference", write("some", "one a\n")], "no reference: two, none"),
        (["clips.npz", "--labels", write("l", "\n".join("abcdefghijklm"))], "--blank"),
        (["clips.npz", "--reference", write("more", "one a\ntwo a\nnone\nlost a\n")], "out: lost"),
        (["clips.npz", "--labels", "missing"], "missing"),
        (["clips.npz", "--blank", 13], "from 0 to 12"),
        (["clips.npz", "--separator", "<pad>"], "is the blank"),
        (["clips.npz", "--beam", 2, "--nbest", 3], "--beam"),
        (["clips.npz", "--out", "vocab.json"], "also an input"),
        (["clips.npz", "--out", "o.xlsx"], ".txt, .csv, .tsv"),
    ]:
        assert cause in decode(*arguments, status=2).err
    assert not Path("unpickled").exists()


def test_the_manuals_adapter_works_in_pyctcdecode(bpe_run):
    pytest.importorskip("pyctcdecode")
    page = (ROOT / "docs" / "python.md").read_text("utf-8").split("### With pyctcdecode")[1]
    labels = ["", *"Thefrya", " "]
    scores = spoken("The ferry", [*labels[:-1], "|"], {5: "a"})
    names = {"model": rnnlm_cli.load(bpe_run), "labels": labels, "scores": scores}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["text"] == "The ferry"

    def best(decoder):
        beam = decoder.decode_beams(scores)[0]
        return beam[0], beam[-1]

    decoder = names["decoder"]
    before = best(decoder)
    decoder.reset_params(alpha=0.0, beta=0.0)
    assert best(decoder)[0] == "The farry"
    decoder.reset_params(alpha=0.5)
    assert best(decoder) == ("The ferry", pytest.approx(before[1] - 2))  # beta for two words
    adapter = names["Adapter"](names["model"], alpha=0.0, beta=1.0)
    assert adapter.score(adapter.get_start_state(), "", is_last_word=True)[0] == 0
    with pytest.raises(ValueError, match="unk_score_offset"):
        decoder.reset_params(unk_score_offset=-5.0)
