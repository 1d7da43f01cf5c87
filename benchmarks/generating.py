"""Suggesting words, and writing poems in the form that a label names."""

import json
import random
import re
import statistics
from pydoc_data.topics import topics

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, run_module

TYPED_CHARACTERS = 15_000
_KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
SAMPLES = 500  # of each form
# The characters in a verse, and the pairs of verses.
_FORMS = {
    "five-quatrain": (5, 2), "seven-quatrain": (7, 2),
    "five-octave": (5, 4), "seven-octave": (7, 4),
}  # fmt: skip


def keyboard(bench: Bench) -> Table:
    novels = bench.corpus("novels")
    run = bench.train("keyboard", novels, *FP32, "--time", "2m", "--resume")["run"]
    alice = bench.corpus("books/alice.pg11.txt").read_text("utf-8")
    texts = {
        "Held-out novels": (novels / "valid.txt").read_text("utf-8"),
        "Alice in Wonderland": _unwrapped(alice[alice.index("Alice was beginning") :]),
        "Python's language reference": _unwrapped(topics["types"]),
    }
    table: Table = [
        ("Text", "Keys saved", "With `--no-cache`", "Found", "Found with a slip", "Median time")
    ]
    for name, whole in texts.items():
        text = whole[:TYPED_CHARACTERS]
        flags = "--model", run, "--simulate", bench.write("typed.txt", text), "--count", 3
        command = "rnnlm_cli", "complete", *flags, "--json"
        usual = run_module(*command, env={"OPENBLAS_NUM_THREADS": "1"})
        plain = run_module(*command, "--no-cache")
        saved = [f"{each['keystroke_savings']:.1f}%" for each in (usual, plain)]
        found = [f"{share:.0%}" for share in _found_after_five_keys(rnnlm_cli.load(run), text)]
        table.append((name, *saved, *found, f"{usual['median_milliseconds']:.1f} ms"))
    return table


def _unwrapped(text: str) -> str:
    return "\n".join(" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))


def _found_after_five_keys(model: rnnlm_cli.Model, text: str) -> tuple[float, float]:
    """The share of long words that are suggested: without a slip, and with one."""
    chance = random.Random(0)
    right, slipped = [], []
    for match in re.finditer(r"\b[A-Za-z]{7,}\b(?!['’])", text):
        word, before = match[0], text[: match.start()]
        for typed, results in ((word, right), (_with_slip(word, chance), slipped)):
            results.append(word in dict(model.complete(before + typed[:5], 3)))
    return statistics.mean(right), statistics.mean(slipped)


def _with_slip(word: str, chance: random.Random) -> str:
    place = chance.randrange(1, 4)
    head, letter, tail = word[:place], word[place].lower(), word[place + 1 :]
    (row,) = (row for row in _KEY_ROWS if letter in row)
    neighbours = [key for key in row if abs(row.index(key) - row.index(letter)) == 1]
    swapped = tail[0] + letter + tail[1:]
    return head + chance.choice(
        [chance.choice(neighbours) + tail, swapped, tail, 2 * letter + tail]
    )


def _form(poem: str) -> str | None:
    """Every verse must have the right length and the right mark after it."""
    for form, (length, pairs) in _FORMS.items():
        verse = f"[^，。]{{{length}}}"
        if re.fullmatch(f"({verse}，{verse}。){{{pairs}}}", poem):
            return form
    return None


def labels(bench: Bench) -> Table:
    by_length = {2 * (length + 1) * pairs: form for form, (length, pairs) in _FORMS.items()}
    poems = bench.corpus("zh/tang_poems.txt").read_text("utf-8").split()
    records = [json.dumps({"text": poem, "form": by_length[len(poem)]}) for poem in poems]
    corpus = bench.write("poems.jsonl", "\n".join(records))
    run = bench.train("forms", corpus, "--label", "form", *FP32, "--time", "2m")
    model = rnnlm_cli.load(run["run"])
    shares = []
    for form in _FORMS:
        samples = model.sample(count=SAMPLES, seed=0, label=form)
        shares.append(sum(_form(sample.text) == form for sample in samples) / SAMPLES)
    shares.append(statistics.mean(shares))
    return [
        ("Tang poems", *_FORMS, "All"),
        ("Samples in that form", *(f"{share:.1%}" for share in shares)),
    ]
