"""What is not language is named, the advice works, and ordinary text is left alone."""

import json
import re
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.sequences import choose_tokenizer, read_texts
from tests.tools import CASES, CHINESE, ENGLISH, write

PLAIN = (CASES / "plain.txt").read_text("utf-8").splitlines()
MOLECULES = (CASES / "mols.smi").read_text("utf-8").splitlines()
WORDS = " ".join(PLAIN).split()[:300]
COMMAS = [line.replace(" ", ", ", n % 3) for n, line in enumerate(PLAIN)]
CHINESE_LINES = [line for line in CHINESE.read_text("utf-8").splitlines() if line]


def read(path, **reading):
    """The texts, and all warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        blocks = list(read_texts([Path(path)], Reading(**reading), "line", note=print))
    return [text for block in blocks for text in block], "\n".join(str(w.message) for w in caught)


def cluttered(form, texts):
    names = ["Ana", "Bo Li", "Cy"]
    lines = [form.format(n=n, s=n % 60, who=names[n % 3], text=t) for n, t in enumerate(texts)]
    return write("raw.txt", "\n".join(lines))


def suggested(warning):
    return shlex.split(re.search("add --extract (.*)", warning)[1])[0].strip('"')


@pytest.mark.parametrize(
    "form, texts",
    [
        ("{text}\tMOL{n}", MOLECULES),
        ("{text} CHEMBL{n}", MOLECULES),
        ("ZINC{n} {text}", MOLECULES),
        ("{text},{n},0.{s}", MOLECULES),
        ("{n}\t{text}\t{text}\tNOUN\t_\t0", WORDS),
        ("{text} NN B-NP O", WORDS),
        ("ham\t{text}", PLAIN),
        ("a{n}.wav|{who}|{text}", PLAIN),
        ("{text} (spk_{n})", PLAIN),
        ("__label__good {text}", PLAIN),
        ("116-288045-{n:04} {text}", PLAIN),
        ("2024-01-{s:02} {text}", PLAIN),
        ("[{who}] {text}", PLAIN),
        ("**{who}:** {text}", PLAIN),
        ("Genesis 1:{n} {text}", PLAIN),
        ("Dec  3 00:00:{s:02} {text}", PLAIN),
        ("{{{n}}}{{{s}}}{text}", PLAIN),
        ("https://example.org/a/b {text}", PLAIN),
        ("talk_9 1 talk_9 {n}.12 {n}.50 <o,f0,male> {text}", PLAIN),
        ("0:{s:02} {text}", ["Am I right?", *PLAIN]),
        ("{n},2023-01-01,{text}", COMMAS),
        ("Dialogue: 0,0:04:{s:02}.00,0:05:{s:02}.00,Default,,0,0,0,,{text}", COMMAS),
        ("00:00:{s:02} From {who} to Everyone:\n{text}", PLAIN),
        ("\u200e[3/4/24, 9:{s:02}:05\u202fPM] {who}: \u200e{text}", PLAIN),
        ("3/4/24, 9:{s:02} p. m. - {who}: {text}", PLAIN),
        ("3.4.2024 klo 9.{s:02} - {who}: {text}", PLAIN),
        ("2024/3/4 下午9:{s:02} - {who}: {text}", PLAIN),
        ("Jan 12 10:00:{s:02} host app[{n}]: {text}", PLAIN),
        ("[10:{s:02}] <{who}> {text}", PLAIN),
        ("[00:{s:02}.000 --> 00:{s:02}.900]  {text}", PLAIN),
        ("{who}   0:{s:02}\n{text}\n", PLAIN),
        ("[3/4/2024 9:{s:02} PM] {who}\n{text}\n", PLAIN),
        ("0:00:{s:02}.000,0:00:{s:02}.900\n{text}\n", PLAIN),
        ("cue-{n}/a\n00:{s:02}.000 --> 00:{s:02}.900 align:start\n<v {who}>{text}</v>\n", PLAIN),
        ("{n}\n00:00:{s:02},000 --> 00:00:{s:02},900\n{who}: {text}\n", PLAIN),
        ("{n}\n00:00:{s:02},000 --> 00:00:{s:02},900\n{text}\n", ["我有3个", "你好"] * 9),
        ("{who}：{text}", CHINESE_LINES),
    ],
    ids=lambda value: "",
)
def test_the_suggested_extract_leaves_exactly_the_text(form, texts):
    path = cluttered(form, texts)
    unchanged, warning = read(path)
    assert len(unchanged) >= len(texts) and unchanged != texts
    assert read(path, extract=suggested(warning)) == (texts, "")


def test_a_few_time_stamps_that_extract_missed_are_noticed():
    lines = [f"[9:{n % 60:02}] {line}" for n, line in enumerate(PLAIN)]
    lines[::6] = ["\u200e" + line for line in lines[::6]]
    _, warning = read(write("a.txt", "\n".join(lines)), extract=r"^(?:\[.*?\] )?(.*)")
    assert "still begin with a time stamp" in warning


@pytest.mark.skipif(not shutil.which("sed"), reason="the advice uses sed")
@pytest.mark.parametrize("tagged", [r" <i>\1</i>", r"/xx \1/yy"])
def test_tags_inside_lines_get_a_command_that_removes_them(tagged):
    path = write("a.txt", "".join(re.sub(r" (\w+)", tagged, line) + "\n" for line in PLAIN))
    assert "After --extract" in read(path, extract=".+")[1]
    command = shlex.split(re.search("`(.*)`", read(path)[1])[1])
    cleaned = subprocess.run([*command, path], capture_output=True, check=True).stdout
    assert read(write("b.txt", cleaned)) == (PLAIN, "")


@pytest.mark.parametrize(
    "text",
    [
        ENGLISH.read_text("utf-8"),
        CHINESE.read_text("utf-8"),
        "".join(f"MARA:\n{line},\n\t{line}.\n\n" for line in PLAIN),
        "".join(f"{n}\n\n" + "\n".join(PLAIN[n : n + 14]) + "\n\n" for n in range(20)),
        "".join(f"{word.title()} {other.title()}\n" for word in WORDS[:20] for other in WORDS[:9]),
        "".join(f"1. e{n} e5 2. Nf3 Nc{n} 3. Bb5 a6\n" for n in range(1, 9)),
        "".join(f"{n} {n * 7} {n * 11}\n" for n in range(50)),
        "«Café…» sagte er, «zu groß».\nA IRMÃ” não é daqui.\n" * 9,
    ],
    ids=lambda value: "",
)
def test_ordinary_text_gets_no_warning(text):
    assert read(write("a.txt", text))[1] == ""


def test_code_gets_no_warning():
    for path in Path(rnnlm_cli.__file__).parent.glob("text/**/*.py"):
        assert read(path)[1] == "", path


@pytest.mark.parametrize("misread_as", ["latin-1", "cp1252"])
@pytest.mark.parametrize("text", ["déjà vu", "it’s late", "привет", "你好"])
def test_text_that_was_encoded_twice_is_named_and_kept(text, misread_as):
    garbled = text.encode().decode(misread_as)
    write("d/a.txt", "\n".join(PLAIN * 6))
    write("d/b.json", json.dumps([{"text": garbled}] * 3))
    texts, warning = read("d")
    assert re.search("b.json seems to have been encoded twice.*ftfy", warning)
    assert text not in texts and "a.txt" not in warning
    right = write("right.txt", f"{text}\n" * 3)
    assert "leave out --encoding" in read(right, encoding=misread_as)[1]
    assert read(right) == ([text] * 3, "")


def test_one_file_with_unk_does_not_make_all_files_words(cli):
    marked = (CASES / "upper_unk.txt").read_text("utf-8").splitlines()
    assert choose_tokenizer(marked)[0] == "word"
    assert choose_tokenizer(marked + PLAIN)[0] == "bpe"
    assert choose_tokenizer([*PLAIN, "it prints <unk> there"])[0] == "bpe"
    assert choose_tokenizer(marked[:20] + CHINESE_LINES)[0] == "char"
    summary = cli("ngram", CASES / "upper_unk.txt", CHINESE, "--json").json
    assert summary["tokenizer"] != "word"


def test_clutter_is_noticed_after_a_long_clean_file(cli):
    clean = write("a.txt", "\n".join(f"{line} {word}" for line in PLAIN for word in WORDS[:30]))
    chat = cluttered("[9:{s:02}] {text}", PLAIN)
    assert "begin with a time stamp" in cli("ngram", clean, chat).err
