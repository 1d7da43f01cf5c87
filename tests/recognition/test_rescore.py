import csv
import json
import math
import sys
from pathlib import Path
from unittest.mock import MagicMock

import jiwer
import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.recognition.error_rates import ErrorRates
from rnnlm_cli.recognition.prefixes import Hotwords
from tests.tools import ROOT, write

LISTS = {
    "a-1": [
        (-1.0, "ferry the leaves harbour the"),
        (-1.1, "the ferry leaves the harbour"),
        (-9.0, ""),
    ],
    "b": [(-2.0, "mara keeps the qzx"), (-2.2, "mara keeps the"), (-2.2, "mara keeps the")],
}
REFERENCES = {"a-1": "the ferry leaves the harbour", "b": "mara keeps the lamp"}
ENTRIES = [(u, n, s, t) for u, hyps in LISTS.items() for n, (s, t) in enumerate(hyps, 1)]


def as_table():
    return write("n.tsv", "".join(f"{u}\t{s}\t{t}\n" for u, _, s, t in ENTRIES))


def as_saved_table():
    return write(
        "n.tsv", "\ufeffid\tscore\ttext\r\n\r\n" + as_table().read_text().replace(".", ",")
    )


def as_csv():
    return write("n.csv", "".join(f"{u},{s},{t}\r\n" for u, _, s, t in ENTRIES))


def as_european_csv():
    rows = [f"{u};{s};{t}\n".replace(".", ",") for u, _, s, t in ENTRIES]
    return write("n.csv", "Lists;;\nutterance;score;words\n" + "".join(rows))


def as_reordered_csv():
    return write("n.csv", "text,score,id\n" + "".join(f"{t},{s},{u}\n" for u, _, s, t in ENTRIES))


def as_tabs_named_csv():
    return as_table().rename("n.csv")


def as_json():
    nested = {u: {} for u in LISTS}
    for u, n, s, t in reversed(ENTRIES):
        nested[u][f"hyp_{n}"] = {"score": s, "text": t}
    return write("n.json", json.dumps(nested))


def as_espnet():
    for rank in (1, 2, 3):
        own = [entry for entry in ENTRIES if entry[1] == rank]
        write(f"e/{rank}best_recog/text", "".join(f"{u} {t}\n" for u, _, _, t in own))
        write(f"e/{rank}best_recog/score", "".join(f"{u} tensor({s})\n" for u, _, s, _ in own))
    return "e"


def as_kaldi():
    write("k/words_text", "".join(f"{u}-{n} {t}\n" for u, n, _, t in ENTRIES))
    write("k/ac_cost", "".join(f"{u}-{n} {10 * (-s - n)}\n" for u, n, s, _ in ENTRIES))
    write("k/lm_cost", "".join(f"{u}-{n} {n}\n" for u, n, _, _ in ENTRIES))
    return "k"


def references(entries=REFERENCES):
    return write("ref", "".join(f"{u} {t}\n" for u, t in entries.items()))


@pytest.mark.parametrize("shape", [as_table, as_saved_table, as_json, as_espnet, as_kaldi])
@pytest.mark.parametrize(
    "weight, bonus, penalty", [(0, 0, 0), (0.5, 0, 5), (0.1, 2, 0), (3, -3, 1)]
)
def test_every_shape_gives_the_formulas_winners(cli, word_run, shape, weight, bonus, penalty):
    model = rnnlm_cli.load(word_run)

    def total(hypothesis):
        score, words = hypothesis[0], hypothesis[1].split()
        score += weight * model.score(hypothesis[1]) * math.log(10) + bonus * len(words)
        return score - penalty * sum(word not in model for word in words)

    flags = ["--lm-weight", weight, "--word-bonus", bonus, "--unk-penalty", penalty]
    expected = [f"{u} {max(hyps, key=total)[1]}".rstrip() for u, hyps in LISTS.items()]
    assert cli("rescore", shape(), "-m", word_run, *flags).out.splitlines() == expected


@pytest.mark.parametrize("shape", [as_csv, as_european_csv, as_reordered_csv, as_tabs_named_csv])
def test_a_csv_file_gives_what_the_table_gives(cli, word_run, shape):
    for flags in ([], ["--costs"]):
        expected = cli("rescore", as_table(), "-m", word_run, *flags).out
        assert cli("rescore", shape(), "-m", word_run, *flags).out == expected


@pytest.mark.parametrize("total", ["Total,-9.9,", "Grand total,-3,6", "Итого,-17.5,", ",-17.5,"])
@pytest.mark.parametrize("separator, name", [(",", "t.csv"), ("\t", "t.tsv")])
def test_a_row_of_totals_is_no_utterance(cli, word_run, total, separator, name):
    rows = as_csv().read_text() + total
    result = cli("rescore", write(name, rows.replace(",", separator)), "-m", word_run)
    assert result.out == cli("rescore", "n.csv", "-m", word_run).out and "totals" in result.err


def test_a_silent_utterance_stays_and_columns_in_another_order_are_not_misread(cli, word_run):
    silent = write("s.csv", "a,-1,the sea\nb,-1,the sea\nc,-1,\n")
    assert cli("rescore", silent, "-m", word_run).out == "a the sea\nb the sea\nc\n"
    for content in ("words,score,utterance\nthe sea,-1,a\n", "a,,the sea\na,-1,the ferry\n"):
        assert "line 1" in cli("rescore", write("o.csv", content), "-m", word_run, status=2).err


@pytest.mark.parametrize("flags, key", [([], "transcripts"), (["--costs"], "costs")])
def test_lines_json_and_csv_hold_the_same(cli, word_run, flags, key):
    command = ["rescore", as_table(), "-m", word_run, *flags]
    lines = [line.split(" ", 1) for line in cli(*command).out.splitlines()]
    expected = [[name, float(value) if flags else value] for name, value in lines]
    objects = cli(*command, "--json").json[key]
    assert [list(each.values()) for each in objects] == expected
    cli(*command, "--out", "o.csv")
    with Path("o.csv").open(newline="") as file:
        assert file.readline().strip().split(",") == list(objects[0])
        assert list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)) == expected


@pytest.mark.parametrize(
    "truth, heard, rate",
    [
        ("Thank you, operator.", "Thank you operator", 0),
        ("thank you", "“Thank - you…”", 0),
        ("¿Qué? (Won’t) well—no", "qué won't well no", 0),
        ("「老周」喜欢，绿茶。", "老周喜欢咖茶", 100 / 6),
        ("İçeride Işıklı STRASSE ΟΔΟΣ", "içeride ışıklı straße οδοσ", 0),
        ("แม่ นั่ง เรือ ไป", "แม่ นั่ง รถ ไป", 25),
        ("แม่ นั่ง เรือ ไป", "แม่นั่งเรือไป", 0),
        ("老周 喜欢 绿茶", "老 周 喜 欢 绿 茶", 0),
        ("café", "cafe", 100),
        ("we're -5 C# 5%", "were 5 c 5", 100),
    ],
)
def test_error_rates_count_only_what_is_spoken(truth, heard, rate):
    rates = ErrorRates(["u"], {"u": truth}, [heard])
    errors = np.array([rates.errors("u", heard)])
    assert rates.report(errors, errors, errors)["wer_after"] == pytest.approx(rate)


def test_error_rates_equal_jiwers_and_tuning_helps(cli, word_run):
    flags = ["--reference", references(), "--out", "best", "--json"]
    tuned = cli("rescore", as_table(), "-m", word_run, *flags, "--tune")
    assert tuned.json["wer_after"] is tuned.json["wer_change"] is None  # too few for a fair one
    weights = tuned.err.rstrip(".\n").split()[-4:]
    report = cli("rescore", as_table(), "-m", word_run, *flags, *weights).json
    winners = [line.partition(" ")[2] for line in Path("best").read_text().splitlines()]
    truth, firsts = list(REFERENCES.values()), [hyps[0][1] for hyps in LISTS.values()]
    assert report["wer_before"] == pytest.approx(100 * jiwer.wer(truth, firsts))
    assert report["wer_after"] == pytest.approx(100 * jiwer.wer(truth, winners))
    assert report["wer_after"] == report["wer_oracle"] == pytest.approx(100 / 9)


@pytest.mark.parametrize("teachers, rate", [(1, 5), (2, 0)])
def test_a_tuned_rate_holds_only_what_other_utterances_teach(cli, word_run, teachers, rate):
    gaps = [9] * teachers + [0] * (10 - teachers)  # the default weights cannot overrule 9
    rows = [f"u{n}\t{gap}\tthe qzx\nu{n}\t0\tthe ferry\n" for n, gap in enumerate(gaps)]
    truth = references({f"u{n}": "the ferry" for n in range(10)})
    flags = ["--reference", truth, "--tune", "--out", "best", "--json"]
    report = cli("rescore", write("n.tsv", "".join(rows)), "-m", word_run, *flags).json
    assert (report["wer_before"], report["wer_after"]) == (50, rate)
    assert "qzx" not in Path("best").read_text()


def test_an_unknown_word_pays_for_its_spelling_once(cli, word_run):
    texts = ["the qzx", "the qzxqzxqzx", "the <unk>"]
    lists = write("n.tsv", "".join(f"u\t0\t{text}\n" for text in texts))
    costs = list(map(float, cli("rescore", lists, "-m", word_run, "--costs").out.split()[1::2]))
    expected = [-rnnlm_cli.load(word_run).score(text) * math.log(10) for text in texts]
    assert costs == pytest.approx(expected, abs=1e-3) and costs[2] < costs[0] < costs[1]
    lists = write("n.tsv", "u\t0\tthe qzxqzxqzx\nu\t0\tthe qzx\n")
    assert cli("rescore", lists, "-m", word_run).out == "u the qzx\n"


def test_by_default_a_non_word_does_not_score_like_a_common_one(cli, word_run):
    lists = write("n.tsv", "u\t0\tthe qzx\nu\t0\tthe ferry\n")
    assert cli("rescore", lists, "-m", word_run).out == "u the ferry\n"


def test_kaldi_costs_come_in_input_order_whatever_prefixes_are_shared(cli, bpe_run):
    rows = [
        line.split()
        for line in cli("rescore", as_kaldi(), "-m", bpe_run, "--costs").out.splitlines()
    ]
    assert [key for key, _ in rows] == [f"{u}-{n}" for u, n, _, _ in ENTRIES]
    expected = [-rnnlm_cli.load(bpe_run).score(text) * math.log(10) for *_, text in ENTRIES]
    assert [float(cost) for _, cost in rows] == pytest.approx(expected, abs=1e-3)


def test_chinese_is_judged_by_the_character_and_missing_ids_are_named(cli, chinese_run):
    lists = write("n.tsv", "u\t0\t老周喜欢咖啡\nunjudged\t0\t茶\n")
    truth = references({"u": "老周 喜欢 绿茶", "unheard": "河"})
    assert "unheard" in cli("rescore", lists, "-m", chinese_run, "--reference", truth, status=2).err
    truth = references({"u": "老周 喜欢 绿茶"})
    result = cli("rescore", lists, "-m", chinese_run, "--reference", truth, "--json")
    assert result.json["wer_before"] == pytest.approx(
        100 * jiwer.cer("老周喜欢绿茶", "老周喜欢咖啡")
    )
    assert "unjudged" in result.err


def test_segmented_chinese_costs_the_same_and_so_does_another_letter_case(
    cli, chinese_run, bpe_run
):
    lists = write("n.tsv", "u\t0\t老周喜欢绿茶\nu\t0\t老周 喜欢 绿茶\n")
    assert len(set(cli("rescore", lists, "-m", chinese_run, "--costs").out.split()[1::2])) == 1
    assert not cli("rescore", as_table(), "-m", bpe_run).err.count("Warning")
    upper = write("upper.tsv", as_table().read_text().upper())
    costs = [cli("rescore", each, "-m", bpe_run, "--costs").out for each in ("n.tsv", upper)]
    assert costs[0] == costs[1].lower()


def test_ids_and_words_survive_the_manuals_whisper_recipe(cli, word_run, monkeypatch):
    fake = MagicMock()
    for module in ("soundfile", "scipy", "scipy.signal", "transformers"):
        monkeypatch.setitem(sys.modules, module, fake)
    fake.read.return_value = (np.zeros((9, 1)), 16_000)
    processor = fake.WhisperProcessor.from_pretrained()
    processor.return_value = {}
    processor.batch_decode.return_value = [" “I’m up 1,000—or 5%.” ", " मैं हिंदी बोलता हूँ।"]
    fake.GenerationMixin.generate().sequences_scores = np.array([-1.0, -2.0])
    write("audio/call 1.wav", "")
    page = (ROOT / "docs" / "rescoring.md").read_text("utf-8").split("## Whisper")[1]
    exec(page.split("```python")[1].split("```")[0], {})
    assert Path("nbest.tsv").read_text("utf-8").endswith("\tमैं हिंदी बोलता हूँ\n")
    found = cli("rescore", "nbest.tsv", "-m", word_run).out
    assert found == "call_1 I'M UP 1,000 OR 5%\n"


def test_faults_are_named(cli, word_run):
    assert (
        "line 1"
        in cli("rescore", write("a.tsv", "u\t-1x\ta\nu\t-2\tb\n"), "-m", word_run, status=2).err
    )
    bad = write("bad.tsv", "u\t-1\ta\nu\tnan\tb\n")
    assert "line 2" in cli("rescore", bad, "-m", word_run, status=2).err
    assert "--reference" in cli("rescore", as_table(), "-m", word_run, "--tune", status=2).err
    assert "input" in cli("rescore", "n.tsv", "-m", word_run, "--out", "n.tsv", status=2).err
    for folder, out in [(as_kaldi(), "k/lm_cost"), (as_espnet(), "e/2best_recog/score")]:
        assert "input" in cli("rescore", folder, "-m", word_run, "--out", out, status=2).err


def test_the_interval_is_near_the_normal_one_for_many_utterances(cli, word_run):
    better, worse, count = 90, 30, 400
    truths = ["the ferry"] * better + ["the qzx"] * worse + ["the sea"] * (count - better - worse)
    lists = write(
        "n.tsv", "".join(f"u{n}\t0\tthe qzx\nu{n}\t-1\tthe ferry\n" for n in range(count))
    )
    truth = references({f"u{n}": text for n, text in enumerate(truths)})
    report = cli("rescore", lists, "-m", word_run, "--reference", truth, "--json").json
    mean = (worse - better) / count
    error = math.sqrt(((worse + better) / count - mean**2) / count)
    found = [report[f"wer_change{end}"] for end in ("_low", "", "_high")]
    assert found == pytest.approx([50 * (mean + z * error) for z in (-1.96, 0, 1.96)], abs=0.3)
    assert not report["tuned"]


@pytest.mark.parametrize(
    "name, text, count",
    [
        ("Acme", "WE LIKE ACME'S RESULTS", 1),
        ("Acme", "l’acme, an Acme-made (acme) acmes", 3),
        ("Coca-Cola", "COCA COLA", 1),
        ("Işık İnce", "IŞIK İNCE'DE ışık ince", 2),
        ("Straße", "STRASSE", 1),
        ("Jose", "josé", 0),
        ("José", "jose\u0301", 1),
        ("친구", "\u110e\u1175\u11ab\u1100\u116e", 1),
        ("老周", "和老 周用iPhone", 1),
        ("iphone", "老周用iPhone手机", 1),
        ("ตา", "ตา ตาม", 1),
    ],
)
def test_hotwords_are_whole_words_in_any_letter_case(name, text, count):
    assert Hotwords([name], word_spaces=True).count(text) == count


def test_a_hotword_adds_its_bonus_as_a_whole_word_in_any_letter_case(cli, word_run):
    lists = "a\t-1\tthe ferry\na\t-4\tthe Zorb, Ltd\nb\t-1\tthe ferry\nb\t-1.5\tthe zorb ltds\n"
    command = ("rescore", write("n.tsv", lists), "-m", word_run, "--lm-weight", 0, "--json")
    names = write("names.txt", "\ufeffZORB LTD\r\n\r\n")

    def winners(*flags):
        return [row["text"] for row in cli(*command, *flags).json["transcripts"]]

    assert winners() == winners("--hotwords", names, "--hotword-bonus", 2.9) == ["the ferry"] * 2
    assert winners("--hotwords", names, "--hotword-bonus", 3.1) == ["the Zorb, Ltd", "the ferry"]
