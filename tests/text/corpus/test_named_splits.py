"""Which folders are a split, by the names of their files."""

from pathlib import Path

import pytest

from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from tests.tools import write


def parts_of(names):
    for name in names.split():
        is_data = name.startswith(("train", "valid", "test"))
        write(f"f/{name}", "a line\n" * (100 if is_data else 5))
    notes = []
    parts = find_parts(Inputs([Path("f")]), say=notes.append)
    return {part: len(files) for part, files in parts.items()}, " ".join(notes)


@pytest.mark.parametrize(
    "names",
    [
        "train.txt valid.txt test.txt prep.py run.sh config.yaml train.log",
        "training.txt validation.txt testing.txt prep.py",
        "train/a.md valid/b.md test/c.md README.md",
        "train.log valid.log test.log",
        "train.pl valid.pl test.pl",
    ],
)
def test_a_split_is_found_beside_code_and_with_any_ending_of_a_text(names):
    assert parts_of(names)[0] == {"train": 1, "valid": 1, "test": 1}


@pytest.mark.parametrize(
    "names",
    ["train.py valid.py test.py", "train.cs test.cs Model.cs", "training.md testing.md"],
)
def test_code_and_notes_are_one_corpus(names):
    parts, notes = parts_of(names)
    assert parts == {"train": len(names.split())}
    assert ("names as in a split" in notes) != names.endswith(".py")
