"""Which files are the training, validation and test texts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.text.readers import STDIN, excluded, expand

PARTS = ("train", "valid", "test")
_PART_OF_WORD = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid",
    "test": "test", "testing": "test",
}  # fmt: skip
_FORMATS = {"txt", "text", "tokens", "json", "jsonl", "ndjson", "csv", "tsv", "gz", "bz", "xz"}
_FORMATS |= {"parquet", "data", "set"}


@dataclass(frozen=True)
class Sources:
    """The files of each part. With no `valid`, held-out text is drawn from `train`."""

    train: list[Path]
    valid: list[Path]
    test: list[Path]
    note: str = ""  # says how a folder was understood, if its names hint at a split

    @classmethod
    def find(
        cls,
        corpus: list[Path],
        valid: Path | None,
        test: Path | None,
        exclude: Sequence[str] = (),
        say: Callable[[str], None] = lambda _: None,
    ) -> "Sources":
        if [*corpus, valid, test].count(STDIN) > 1:
            raise InputError("Standard input can be read only once. Give `-` only once.")
        named = list(filter(None, [*corpus, valid, test]))
        unwanted = excluded(named, exclude, say).difference(named)

        def wanted(paths: list[Path]) -> list[Path]:
            return [file for file in expand(paths) if file not in unwanted]

        files = wanted(corpus)
        parts = {"train": files, "valid": [], "test": []}
        note = ""
        if len(corpus) == 1 and corpus[0].is_dir():
            parts, note = _by_name(files, corpus[0])
        elif not valid:
            held = [f for p in corpus if p.is_dir() for f in _held_out(wanted([p]), p)]
            if held:
                warn(
                    "With several paths, a folder is not taken as a split, so these are trained "
                    f"on: {some_of(held)}. To hold them out, give them to --valid and --test."
                )
        parts |= {part: wanted([p]) for part, p in [("valid", valid), ("test", test)] if p}
        # A held-out file may lie in the folder that is trained on.
        held_out = {file.resolve() for file in parts["valid"] + parts["test"]}
        kept = [f for f in parts["train"] if f in corpus or f.resolve() not in held_out]
        parts["train"] = kept or parts["train"]
        used = held_out | {file.resolve() for file in parts["train"]}
        left_out = [file for file in files if file.resolve() not in used]
        if left_out:
            warn(
                f"These files are not part of the split, so they are left out: "
                f"{some_of(left_out)}. To train on them, list the training files one by one, and "
                "give the others to --valid and --test."
            )
        return cls(parts["train"], parts["valid"], parts["test"], note)


def _held_out(files: list[Path], folder: Path) -> list[Path]:
    parts = _by_name(files, folder)[0]
    return parts["valid"] + parts["test"]


def _by_name(files: list[Path], folder: Path) -> tuple[dict[str, list[Path]], str]:
    """A split needs names that differ only in their part, as ptb.train.txt and ptb.test.txt do."""
    declared = {file: _declared(file.relative_to(folder)) for file in files}
    training = {rest for part, rest in declared.values() if part == "train"}
    parts = {
        part: [file for file, (its, rest) in declared.items() if its == part and rest in training]
        for part in PARTS
    }
    if parts["valid"] or parts["test"]:
        for file, (part, rest) in declared.items():  # such as test-other, beside train and dev
            if part and rest not in training and re.match("|".join(_PART_OF_WORD), file.name, re.I):
                parts[part].append(file)
        listed = (
            f"{part}: {some_of([f.name for f in some])}" for part, some in parts.items() if some
        )
        return parts, f"{folder} is taken as a split. {'; '.join(listed)}."
    note = ""
    if any(part in ("valid", "test") for part, _ in declared.values()):
        note = (
            f"The names in {folder} do not clearly make a split, so all its files are one corpus. "
            "To hold a file out, give it to --valid or --test."
        )
    return {"train": files, "valid": [], "test": []}, note


def _declared(path: Path) -> tuple[str | None, tuple[str, ...]]:
    """The part that the first such folder or the file is named for, and the rest of that name."""
    for name in path.parts:
        name = re.sub(r"\d+-of-\d+(-[\da-f]+)?", "", name)  # Hugging Face's shards
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        parts = {_PART_OF_WORD[word] for word in words if word in _PART_OF_WORD}
        if len(parts) == 1:
            rest = (word for word in words if word not in _PART_OF_WORD and word not in _FORMATS)
            return parts.pop(), tuple(rest)
    return None, ()
