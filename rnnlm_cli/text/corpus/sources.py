"""Which files are the training, validation and test texts."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from rnnlm_cli.errors import InputError, quoted, some_of
from rnnlm_cli.text.readers import STDIN, bare_suffix, excluded, expand

PARTS = ("train", "valid", "test")
_PART_OF_WORD = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid",
    "test": "test", "testing": "test",
}  # fmt: skip
_FORMATS = {"txt", "text", "tokens", "json", "jsonl", "ndjson", "csv", "tsv", "gz", "bz", "xz"}
_FORMATS |= {"parquet", "data", "set"}
_DESCRIPTION = re.compile(
    r"(?i)(readme|licen[cs]e|copying|notice|citation|changelog|sources|metadata|dataset_\w+)(\.|$)"
)
_CODE = re.compile(
    r"\.(py|ipynb|sh|bat|[cm]?[jt]sx?|[ch](pp)?|cc|java|kt|scala|go|rs|rb|php|lua|r|jl|m|swift"
    r"|sql|ya?ml|toml|cfg|ini|md5|sha256)"
)
# A split may have such endings too: .pl is Perl or Polish, and .cs is C# or Czech.
_MAYBE_NOTES = re.compile(r"\.(md|markdown|rst|org|tex|html?|log|pl|cs)")


class Inputs(NamedTuple):
    """The files and folders that a run is given."""

    corpus: list[Path]
    valid: Path | None = None
    test: Path | None = None
    init_from: Path | None = None

    @classmethod
    def from_record(cls, paths: dict[str, list[str]]) -> Self:
        single = {name: Path(named[0]) for name, named in paths.items() if name != "corpus"}
        return cls(list(map(Path, paths["corpus"])), **single)

    def as_record(self) -> dict[str, list[str]]:
        lists = {name: [path] for name, path in self._asdict().items() if path}
        return {
            name: [str(path if path == STDIN else path.resolve()) for path in paths]
            for name, paths in (lists | {"corpus": self.corpus}).items()
        }


def find_parts(
    inputs: Inputs, exclude: Sequence[str] = (), say: Callable[[str], None] = lambda _: None
) -> dict[str, list[Path]]:
    """The files of each part that has any. With no `valid`, held-out text is drawn from `train`."""
    corpus, valid, test, _ = inputs
    if not corpus:
        raise InputError("Name the text to train on, as in `rnnlm train corpus.txt`.")
    if [*corpus, valid, test].count(STDIN) > 1:
        raise InputError("Standard input can be read only once. Give `-` only once.")
    named = list(filter(None, [*corpus, valid, test]))
    unwanted = excluded(named, exclude, say).difference(named)

    def wanted(paths: list[Path]) -> list[Path]:
        return [file for file in expand(paths) if file not in unwanted]

    files_of = {path: wanted([path]) for path in corpus}
    # A split is a folder, or else all the files and folders that are named, as by `folder/*`.
    part_of: dict[Path, str] = {}
    split_folders = set()
    for folder in filter(Path.is_dir, corpus):
        if found := _split_by_names(files_of[folder], folder, say):
            part_of |= found
            split_folders.add(folder)
    if len(corpus) > 1 and not part_of:
        common = Path(os.path.commonpath([path.absolute() for path in corpus]))
        part_of = _split_by_names([file for path in corpus for file in files_of[path]], common, say)

    parts: dict[str, list[Path]] = {part: [] for part in PARTS}
    unplaced = []
    for path in corpus:
        for file in files_of[path]:
            describes_split = part_of and not split_folders and _is_aside(file)
            if file not in part_of and (path in split_folders or describes_split):
                unplaced.append(file)
            else:
                parts[part_of.get(file, "train")].append(file)
    notes = []
    for part, chosen in [("valid", valid), ("test", test)]:
        if chosen:
            replaced = [file for file in parts[part] if file.resolve() != chosen.resolve()]
            parts[part] = wanted([chosen])
            if not split_folders:  # they were named, to be trained on
                parts["train"] += replaced
            elif replaced:
                notes.append(f"--{part} takes the place of {some_of(replaced)}.")

    # A held-out file may lie in the folder that is trained on.
    held_out = {file.resolve() for file in parts["valid"] + parts["test"]}
    named_twice = [path for path in corpus if path in (valid, test)]
    kept = [f for f in parts["train"] if f.resolve() not in held_out or f in named_twice]
    parts["train"] = kept or parts["train"]
    used = held_out | {file.resolve() for file in parts["train"]}
    if part_of:
        notes.insert(0, _describe(parts))
    notes.append(_require_no_other_text([f for f in unplaced if f.resolve() not in used]))
    if any(notes):
        say(" ".join(filter(None, notes)))
    return {part: files for part, files in parts.items() if files}


def _require_no_other_text(files: list[Path]) -> str:
    """They lie beside a split. Returns a note if they only describe it."""
    others = [file for file in files if not _is_aside(file)]
    if others:
        raise InputError(
            f"These files lie beside a split, but their names fit none of its parts: "
            f"{some_of(others)}. To train on one too, name it after the folder. To leave it out, "
            f"add --exclude {quoted(glob.escape(others[0].name))}."
        )
    return f"These files are no part of it, and are left out: {some_of(files)}." if files else ""


def _is_aside(file: Path) -> bool:
    ending = bare_suffix(file)
    return bool(
        _DESCRIPTION.match(file.name) or _CODE.fullmatch(ending) or _MAYBE_NOTES.fullmatch(ending)
    )


def _split_by_names(files: list[Path], folder: Path, say: Callable[[str], None]) -> dict[Path, str]:
    """The part of each file that is named for one. Empty if the files are no split.

    They are one if some names differ only in their part, as ptb.train.txt and ptb.test.txt do, and
    most of the files or of the bytes are named for a part. Source code never is.
    """
    folder = folder.absolute()
    files = [file for file in files if not _DESCRIPTION.match(file.name)]
    texts = [file for file in files if not _CODE.fullmatch(bare_suffix(file))]
    declared = {file: _declared(file.absolute().relative_to(folder)) for file in texts}
    training = {rest for part, rest in declared.values() if part == "train"}
    if not any(part in PARTS[1:] and rest in training for part, rest in declared.values()):
        return {}
    part_of = {
        file: part
        for file, (part, rest) in declared.items()
        # A name may also begin with its part, as test-other does beside train and dev.
        if part and (rest in training or re.match("|".join(_PART_OF_WORD), file.name, re.I))
    }
    plain = {file: part for file, part in part_of.items() if not _is_aside(file)}
    if "train" in plain.values():
        part_of = plain
    others = [file for file in files if file not in part_of]
    has_all_parts = len(set(part_of.values())) == len(PARTS)
    if part_of is not plain:  # such as train.md: notes, unless nothing else fits
        is_split = has_all_parts and not others
    elif not has_all_parts and any("training" in file.name.lower() for file in part_of):
        is_split = not others  # notes on training and testing, if there are more notes
    else:
        is_split = len(others) < len(part_of) or _size(others) < _size(part_of)
    if not is_split:
        say(
            f"Some files have names as in a split: {some_of([file.name for file in part_of])}. "
            "They are trained on like all the others. To hold them out, use --valid and --test."
        )
    return part_of if is_split else {}


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file != STDIN)


def _describe(parts: dict[str, list[Path]]) -> str:
    names = {part: some_of([file.name for file in files]) for part, files in parts.items()}
    listed = "; ".join(f"{part}: {names[part]}" for part in PARTS if names[part])
    return f"The files are taken as a split. {listed}."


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
