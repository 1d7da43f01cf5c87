"""Which files are the training, validation and test texts."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted, some_of
from rnnlm_cli.text.readers import STDIN, excluded, expand

PARTS = ("train", "valid", "test")
_PART_OF_WORD = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid",
    "test": "test", "testing": "test",
}  # fmt: skip
_FORMATS = {"txt", "text", "tokens", "json", "jsonl", "ndjson", "csv", "tsv", "gz", "bz", "xz"}
_FORMATS |= {"parquet", "data", "set"}
_DESCRIPTION = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|sources|metadata|dataset_(infos?|dict))(\.|$)"
    r"|.*\.(py|sh|md5|sha256)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sources:
    """The files of each part. With no `valid`, held-out text is drawn from `train`."""

    train: list[Path]
    valid: list[Path]
    test: list[Path]
    note: str = ""  # says how a folder was understood, if its names hint at a split

    @property
    def files(self) -> list[Path]:
        return [*self.train, *self.valid, *self.test]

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

        parts: dict[str, list[Path]] = {part: [] for part in PARTS}
        notes = []
        unplaced: list[Path] = []  # in a folder that is a split, but in none of its parts
        for path in corpus:
            files = wanted([path])
            own, note = _by_name(files, path) if path.is_dir() else ({"train": files}, "")
            for part in own:
                parts[part] += own[part]
            placed = set().union(*own.values())
            unplaced += [file for file in files if file not in placed]
            notes.append(note)
        for part, chosen in [("valid", valid), ("test", test)]:
            if chosen:
                replaced = [file for file in parts[part] if file.resolve() != chosen.resolve()]
                parts[part] = wanted([chosen])
                if replaced:
                    notes.append(f"--{part} takes the place of {some_of(replaced)}.")

        # A held-out file may lie in the folder that is trained on.
        held_out = {file.resolve() for file in parts["valid"] + parts["test"]}
        named_twice = [path for path in corpus if path in (valid, test)]
        kept = [f for f in parts["train"] if f.resolve() not in held_out or f in named_twice]
        parts["train"] = kept or parts["train"]
        used = held_out | {file.resolve() for file in parts["train"]}
        notes.append(_require_no_other_text([f for f in unplaced if f.resolve() not in used]))
        return cls(parts["train"], parts["valid"], parts["test"], " ".join(filter(None, notes)))


def _require_no_other_text(files: list[Path]) -> str:
    """They lie beside a split. Returns a note if they only describe it."""
    others = [file for file in files if not _DESCRIPTION.match(file.name)]
    if others:
        raise InputError(
            f"These files lie beside a split, but their names fit none of its parts: "
            f"{some_of(others)}. To train on one too, name it after the folder. To leave it out, "
            f"add --exclude {quoted(glob.escape(others[0].name))}."
        )
    return f"These files are no part of it, and are left out: {some_of(files)}." if files else ""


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
