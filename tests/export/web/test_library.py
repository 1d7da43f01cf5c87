"""rnnlm.mjs in Node, against Python."""

import dataclasses
import json
import math
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.export import web_files
from rnnlm_cli.storage import model_file
from rnnlm_cli.text.normalise import NUMBERS
from rnnlm_cli.text.tokenizers.saved import load_outside
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.tools import (
    CELLS,
    CHINESE,
    ENGLISH,
    FIXTURES,
    ROOT,
    packer_of,
    random_model,
    rounder_of,
    write,
)

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")

ODD_TEXT = [
    *"😀𠀀é你好，▁İẞΣ’'“\"\0\x1c\x85\xa0\u2028\u3000\ufeff\u0301\u0323\t\r\n   ",
    *[
        "👩‍👩‍👧",
        "e\u0301",
        "ΟΔΟΣ",
        "I\u0307",
        "Iı",
        "Î",
        "\r\n",
        "\n\n",
        " \n",
        "aaaaa",
        "zxq",
        "</script>",
        "__proto__",
    ],
    *["<unk>", "<UNK>", "<eos>", "<s> ", " </s>", "\n<s> </s>\n", "<0x41>", "constructor"],
]


def in_node(*jobs):
    library = write("rnnlm.mjs", web_files.library())
    command = ["node", Path(__file__).with_name("driver.mjs"), library]
    done = subprocess.run(
        command, input=json.dumps(jobs).encode(), capture_output=True, timeout=200
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def call(file, calls, **options):
    return in_node({"file": str(file), "options": options, "calls": calls})[0]


def random_texts(corpus, count, seed=0):
    """Stretches of a corpus, which may stop inside a word, with odd things between them."""
    chance, text = random.Random(seed), corpus.read_text("utf-8")

    def part():
        start = chance.randrange(len(text))
        return text[start : start + chance.randrange(20)]

    return [""] + [
        "".join(part() if chance.random() < 0.6 else chance.choice(ODD_TEXT) for _ in range(size))
        for size in chance.choices(range(1, 8), k=count)
    ]


def assert_agrees(file, corpus=ENGLISH, count=40, **options):
    model = rnnlm_cli.load(file, **options)
    texts = random_texts(corpus, count)
    calls = [
        call_
        for text in texts
        for call_ in (
            ["tokenize", text],
            ["tokenScores", text],
            ["score", text],
            ["complete", text, {"count": 3}],
            ["sample", text, {"temperature": 0, "maxTokens": 8}],
        )
    ]
    results = iter(call(file, calls, **options))
    for text in texts:
        assert next(results) == model.tokenize(text), repr(text)
        scores = [score for score, _, _ in model.full_scores(text)]
        assert [one["log10Prob"] for one in next(results)] == pytest.approx(scores, abs=1e-4)
        assert next(results) == pytest.approx(sum(scores), abs=1e-3)
        found, expected = next(results), model.complete(text, count=3)
        assert [one["word"] for one in found] == [word for word, _ in expected], repr(text)
        assert [one["probability"] for one in found] == pytest.approx(
            [probability for _, probability in expected], rel=1e-3
        )
        assert next(results) == model.sample(text, temperature=0, max_tokens=8)[0].text


def packed(model):
    return write("model.rnnlm", packer_of(model).pack(rounder_of(model)).as_bytes())


@pytest.mark.parametrize("run", ["word_run", "bpe_run", "stream_run", "chinese_run"])
def test_a_trained_model_agrees_with_python(run, request):
    corpus = CHINESE if run == "chinese_run" else ENGLISH
    assert_agrees(request.getfixturevalue(run) / "model.rnnlm", corpus, count=80)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "shape",
    [
        {"textbook": True, "layers": 2, "embedding": 5, "sequence": "stream"},
        {"layers": 3, "lookup_rows": 300, "direct_path": "on", "sequence": "document"},
        {"embedding": 3, "lookup_rows": 900, "lookup_order": 12, "lookup_width": 2},
    ],
)
def test_every_shape_agrees_with_python(cell, shape):
    model = random_model("the anoirsdl\n😀", kind="char", cell=cell, **shape)
    assert_agrees(packed(model), count=6)


def test_the_plain_loop_agrees_where_webassembly_is_forbidden(bpe_run, monkeypatch):
    monkeypatch.setenv("NO_WASM", "1")
    assert_agrees(bpe_run / "model.rnnlm", count=10)


def test_the_manuals_program_runs(cli, bpe_run):
    cli("export", "-m", bpe_run, "--format", "web", "--out", "site")
    page = (ROOT / "docs" / "web.md").read_text("utf-8")
    program = write("try.mjs", page.split("```js\n")[1].split("```")[0])
    printed = subprocess.check_output(["node", program], encoding="utf-8")
    assert rnnlm_cli.load(bpe_run).complete("The s")[0][0] in printed


@pytest.mark.parametrize(
    ("corpus", "lowercase", "sequence"),
    [(CHINESE, False, "paragraph"), (ENGLISH, True, "stream"), (ENGLISH, "ı", "line")],
)
def test_subwords_agree_with_sentencepiece(corpus, lowercase, sequence):
    lines = [*corpus.read_text("utf-8").split("\n"), *["aaaaaaa▁▁"] * 20]
    tokenizer = learn_subwords(lines, 1500, lowercase)
    file = packed(random_model(tokenizer=tokenizer, sequence=sequence))
    texts = [*random_texts(corpus, 1000, seed=1), "a" * 20_001, " " * 99 + "a"]
    model = rnnlm_cli.load(file)
    assert call(file, [["tokenize", text] for text in texts]) == list(map(model.tokenize, texts))
    assert_agrees(file, corpus, count=10)


@pytest.mark.parametrize("tokens", ["<blk> | a e t h", "<space> a e t h", "<s> </s> the sea a"])
def test_an_outside_list_of_characters_or_words_agrees(tokens):
    tokenizer = load_outside(write("tokens.txt", tokens.replace(" ", "\n")))
    assert_agrees(packed(random_model(tokenizer=tokenizer)), count=15)


@pytest.mark.parametrize(
    "run",
    [
        "v1/char-gru-paragraph-projected",
        "v1/word-elman-stream-textbook",
        "v2/bpe-fine-tuned",
        "v2/tables-mixed",
        "v3/packed-bpe-narrow-mixed",
    ],
)
def test_a_saved_run_of_any_format_agrees(cli, run):
    cli("export", "-m", FIXTURES / run, "--format", "web", "--out", "site", "--part", "recurrent")
    assert_agrees("site/model.rnnlm", count=8)
    text = ENGLISH.read_text("utf-8")[:300]
    before = rnnlm_cli.load(FIXTURES / run, part="recurrent").score(text)
    assert call("site/model.rnnlm", [["score", text]]) == [pytest.approx(before, rel=0.01)]


def test_labels():
    file = FIXTURES / "v3" / "packed-words-labels" / "model.rnnlm"
    labels = rnnlm_cli.load(file).labels
    for label in labels[:2]:
        assert_agrees(file, count=5, label=label.upper())
    score, sample = call(file, [["score", "the"], ["sample", "the", {"seed": 1}]])
    assert labels[0] in score["error"] and sample.startswith("the")
    assert labels[0] in call(file, [["score", ""]], label="toString")[0]["error"]


def test_what_was_asked_before_changes_no_result(stream_run):
    text = ENGLISH.read_text("utf-8")[:1500]
    texts = [text[:end] for end in (1400, 1401, 1500, 1480, 700, 20, 900)] + ["x" + text]
    calls = [[method, text] for text in texts for method in ("complete", "score")]
    file = str(stream_run / "model.rnnlm")
    together, *alone = in_node(
        {"file": file, "calls": calls}, *({"file": file, "calls": [one]} for one in calls)
    )
    assert together == [result for (result,) in alone]


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.5}, {"topK": 2}, {"topP": 0.7}, {"topK": 4, "topP": 0.8}]
)
def test_samples_have_pythons_distribution(options):
    file, count = packed(random_model("abcde")), 3000
    calls = [["sample", "a", options | {"maxTokens": 1, "seed": seed}] for seed in range(count)]
    *samples, again = call(file, [*calls, calls[0]])
    names = {"topK": "top_k", "topP": "top_p"}
    options = {names.get(name, name): value for name, value in options.items()}
    expected = rnnlm_cli.load(file).sample("a", count=count, max_tokens=1, seed=0, **options)
    ours, theirs = Counter(samples), Counter(sample.text for sample in expected)
    assert ours.keys() == theirs.keys() and again == samples[0]
    assert all(abs(ours[t] - theirs[t]) < 4 * math.sqrt(ours[t] + theirs[t]) for t in theirs)


def test_a_file_that_cannot_be_run_throws_a_clear_error(word_run, monkeypatch):
    data = (word_run / "model.rnnlm").read_bytes()
    damaged = [data[:end] for end in (100, 400, len(data) - 1)]
    for place in range(0, len(data), len(data) // 30):
        damaged.append(data[:place] + bytes([data[place] ^ 16]) + data[place + 1 :])
    expected = [(one, "damaged") for one in damaged]
    expected += [(b"", "not a model file"), (b"<!doctype html>", "not a model file")]
    mixed = FIXTURES / "v3" / "packed-bpe-narrow-mixed" / "model.rnnlm"
    expected.append((mixed.read_bytes(), "--part recurrent"))
    pieces = load_outside(write("tokens.txt", "▁a\nb\n"))
    expected.append((packed(random_model(tokenizer=pieces)).read_bytes(), "--tokenizer bpe"))
    monkeypatch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
    expected.append((packed(random_model()).read_bytes(), "newer rnnlm.mjs"))

    files = [write(f"{number}.rnnlm", one) for number, (one, _) in enumerate(expected)]
    results = in_node(*({"file": str(file), "calls": [["score", ""]]} for file in files))
    for (result,), (_, cause) in zip(results, expected, strict=True):
        assert result["error"].startswith("RnnlmError") and cause in result["error"]


def test_a_wrong_option_is_named(word_run):
    wrong = {"top_k": 3, "temperature": -1, "topP": 0, "topK": 1.5, "maxTokens": "9", "seed": 0.5}
    calls = [["sample", "", {name: value}] for name, value in wrong.items()]
    calls += [
        ["complete", "", {"block": [1]}],
        ["complete", "", {"count": 0}],
        ["complete", "", 3],
        ["score", 7],
    ]
    calls += [["score", "a", {"eos": False}], ["accept", "a", {"word": "an"}]]
    results = call(word_run / "model.rnnlm", calls)
    names = [*wrong, "block", "count", "options", "text", "Options", "word"]
    for result, name in zip(results, names, strict=True):
        assert result["error"].startswith("RnnlmError") and name in result["error"]
    assert "no labels" in call(word_run / "model.rnnlm", [["score", ""]], label="x")[0]["error"]


@pytest.mark.parametrize("run", ["word_run", "bpe_run", "stream_run"])
def test_recall_agrees_with_python(request, run):
    assert_agrees(request.getfixturevalue(run) / "model.rnnlm", count=15, cache=True)


@pytest.mark.parametrize("run", ["bpe_run", "stream_run"])
def test_remembering_and_forgetting_agree_with_python(request, run):
    file, story = request.getfixturevalue(run) / "model.rnnlm", ENGLISH.read_text("utf-8")
    model, text = rnnlm_cli.load(file), story[500:3500] + "Zorblax met Zor"
    changes = [
        ["remember", story * 2],
        ["remember", "Zorblax met Tom.\n\n"],
        ["remember", ""],
        ["forget"],
    ]
    questions = [["tokenScores", text], ["complete", text]]
    results = iter(call(file, [each for change in changes for each in (change, *questions)]))
    for method, *arguments in changes:
        assert next(results) is getattr(model, method)(*arguments)
        scores = [score for score, _, _ in model.full_scores(text)]
        assert [one["log10Prob"] for one in next(results)] == pytest.approx(scores, abs=1e-3)
        assert [one["word"] for one in next(results)] == [word for word, _ in model.complete(text)]


@pytest.mark.parametrize("run", ["word_run", "bpe_run", "chinese_run"])
def test_slips_blocks_and_accepting_agree_with_python(request, run):
    file, chance = request.getfixturevalue(run) / "model.rnnlm", random.Random(0)
    model, corpus = rnnlm_cli.load(file), CHINESE if run == "chinese_run" else ENGLISH
    prompts = ["a" * 300, "the " + "𐐀" * 59, "l'se", "THE SE", "Tom  ", "도서관 돗", "İz Iş"]
    for text in random_texts(corpus, 60, seed=2):
        prompts.append(text[:-2] + chance.choice(["", "e", "É", "’"]) + text[-2:][::-1])
    block = ["THE # a, tom", "sea was", "老周", "1. she", "a$$", "in 7,to"]
    options = [{}, {"exact": True}, {"block": block, "cache": False}]
    cases = [(prompt, each) for prompt in prompts for each in options]
    for (prompt, each), found in zip(
        cases, call(file, [["complete", *c] for c in cases]), strict=True
    ):
        expected = model.complete(prompt, **each)
        assert [one["word"] for one in found] == [word for word, _ in expected], repr(prompt)
        assert [one["probability"] for one in found] == pytest.approx(
            [p for _, p in expected], 1e-3
        )
    cases = [
        (
            prompt,
            chance.choice(["sea", "Tom's", "老"]),
            chance.choice(["", *ODD_TEXT, ", a", "ea b", '"a']),
        )
        for prompt in prompts * 3
    ]
    assert call(file, [["accept", *case] for case in cases]) == [model.accept(*c) for c in cases]


def test_masked_numbers_agree_with_python():
    tokenizer = dataclasses.replace(
        random_model("the an0x-", kind="char").tokenizer, numbers=NUMBERS
    )
    file, text = packed(random_model(tokenizer=tokenizer)), "at 10:15 0xFF a1-x7 the"
    assert call(file, [["tokenize", text]]) == [list("at 0 0 0-x0 the")]
    assert_agrees(file, count=10)


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("run", ["word_run", "bpe_run"])
def test_min_tokens_agrees_with_python(request, run, cache):
    file, prompt = request.getfixturevalue(run) / "model.rnnlm", ENGLISH.read_text().split("\n")[0]
    (sample,) = rnnlm_cli.load(file, cache=cache).sample(prompt, min_tokens=60, temperature=0)
    options = {"minTokens": 60, "temperature": 0}
    assert call(file, [["sample", prompt, options]], cache=cache) == [sample.text]
