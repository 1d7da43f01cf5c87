"""A recogniser's labels: which is the blank, and what text each of the others writes."""

import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.recognition.error_rates import counts_characters
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.tokenizers.specials import SEPARATORS, WORD_START
from rnnlm_cli.text.tokenizers.token_lists import in_order, listed_tokens, token_list_text

LabelSource = str | os.PathLike[str] | Sequence[str] | Mapping[str, int]
GivenLabel = str | int | None  # a label or its column, if the user gave one
_USUAL_FILES = ("vocab.json", "tokens.txt", "labels.txt")
# The earlier name wins: a list may have both a blank and padding.
_BLANKS = (
    "<blank>", "[blank]", "<blk>", "<ctc>", "<ctc_blank>", "<b>", "", "<pad>", "[pad]", "<eps>",
    "<epsilon>",
)  # fmt: skip
_BLANKS_AT_AN_END = ("_", "-", "ε")  # elsewhere in a list, these are text
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|⁇")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# A byte that is only part of a character is written as a surrogate in this range.
FIRST_BYTE = "\udc80"
LAST_BYTE = "\udcff"
_FEWEST_FRAMES = 20  # that can show which column is the blank


@dataclass(frozen=True)
class Labels:
    texts: tuple[str, ...]  # what each column writes. A space ends a word
    blank: int
    blank_is_listed: bool
    description: str  # of the blank and of how words are separated, for the user

    @cached_property
    def alphabet(self) -> str:
        return "".join(self.texts)

    @property
    def unspaced(self) -> bool:
        """Whether they mostly write a script in which each character counts as a word."""
        return counts_characters([self.alphabet])

    def lacking(self, text: str) -> set[str]:
        """The characters of `text` that they cannot write in any letter case."""
        if any(FIRST_BYTE <= letter <= LAST_BYTE for letter in self._letters):  # bytes write all
            return set()
        return set(text.casefold()) - self._letters - {" "}

    @cached_property
    def _letters(self) -> set[str]:
        return set(self.alphabet.casefold())

    def wins(self, log_probs: Floats) -> Ids:
        """In how many frames each label is the likeliest."""
        return np.bincount(_likeliest_labels(log_probs), minlength=len(self.texts))

    def check_blank(self, wins: Ids) -> None:
        """A recogniser gives many frames to the blank, or to another label without letters."""
        frames = wins.sum()
        commonest = int(wins.argmax())
        writes_no_letter = not self.texts[commonest].strip()
        if frames < _FEWEST_FRAMES or (self.blank_is_listed and writes_no_letter):
            return
        if wins[self.blank] < 0.02 * frames and wins[commonest] > 0.4 * frames:
            raise InputError(
                f"The blank, column {self.blank}, is hardly ever the likeliest label, and column "
                f"{commonest} most often is. Give --blank {commonest}, or the labels of the "
                "recogniser that made these scores."
            )

    def greedy(self, log_probs: Floats) -> str:
        """The text of each frame's likeliest label, with repeats merged."""
        runs = itertools.groupby(_likeliest_labels(log_probs).tolist())
        text = "".join(self.texts[label] for label, _ in runs)
        return tidy(text.encode(errors="surrogateescape").decode(errors="ignore"))


def _likeliest_labels(log_probs: Floats) -> Ids:
    return log_probs.argmax(1) if len(log_probs) else np.zeros(0, np.int64)


def tidy(text: str) -> str:
    return normalise(" ".join(text.split()))


def added_tokens_beside(labels: Path) -> Path:
    """Hugging Face keeps the last few labels there."""
    return labels.with_name("added_tokens.json")


def labels_beside(scores: Path) -> Path:
    folders = [scores, scores.absolute().parent] if scores.is_dir() else [scores.parent]
    for folder, name in itertools.product(folders, _USUAL_FILES):
        if (folder / name).is_file():
            return folder / name
    raise InputError("Name the recogniser's labels with --labels: a vocab.json or a token list.")


def label_names(source: LabelSource) -> list[str]:
    if isinstance(source, str | os.PathLike):
        return _read(Path(source))
    if isinstance(source, Mapping):
        if len(set(source.values())) < len(source):
            raise InputError("labels gives the same id to several labels.")
        source = in_order("labels", {id_: name for name, id_ in source.items()})
    if not len(source) or not all(isinstance(name, str) for name in source):
        raise InputError("labels must be a file, a list of texts, or a dict from labels to ids.")
    return list(source)


def _read(path: Path) -> list[str]:
    text = token_list_text(path)
    if _lacks_space(text):  # then a line of one space is that label, and not an empty line
        text = re.sub("^ $", "<space>", text, count=1, flags=re.MULTILINE)
    names = listed_tokens(
        path, text, "Give a vocab.json with one id for each label, of one language."
    )
    added = added_tokens_beside(path)
    if path.name == "vocab.json" and added.is_file():
        try:
            more = {id_: name for name, id_ in json.loads(token_list_text(added)).items()}
        except (ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{added} does not map labels to ids.") from error
        names = in_order(added, more | dict(enumerate(names)))
    return names


def _lacks_space(text: str) -> bool:
    """Whether it is a plain list, in which no label is known to separate words."""
    is_json = '":' in text or '",' in text
    names = {line.split()[0].lower() for line in text.split("\n") if line.strip()}
    return not is_json and WORD_START not in text and names.isdisjoint(SEPARATORS)


def interpret(
    names: list[str], columns: int | None, blank: GivenLabel, separator: GivenLabel, place: str
) -> Labels:
    """`columns` are those of the scores at `place`; None if every clip is empty."""
    blank_column, is_listed = _find_blank(names, columns, blank, place)
    if is_listed:
        blank_name = repr(names[blank_column])
    else:
        blank_name = "not listed"
        names = [*names[:blank_column], "", *names[blank_column:]]
    texts = [_text(name) for name in names]
    texts[blank_column] = ""
    texts, separation = _with_spaces(texts, names, blank_column, separator)
    description = f"The blank is column {blank_column} ({blank_name}), and {separation}."
    return Labels(tuple(texts), blank_column, is_listed, description)


def _find_blank(
    names: list[str], columns: int | None, blank: GivenLabel, place: str
) -> tuple[int, bool]:
    """The blank's column, and whether `names` has it. If not, the scores have one more column."""
    count = len(names)
    column = _usual_blank(names) if blank is None else _column(names, blank, "--blank", spare=1)
    if columns is None:
        columns = count + 1 if column in (None, count) else count

    if columns == count:
        if blank is not None:
            column = _column(names, blank, "--blank")
        if column is None:
            raise InputError("No label is named like a blank, such as <pad>. Name it with --blank.")
        return column, True

    message = (
        f"{place} has {columns:,} columns, and there are {count:,} labels. Give the labels of the "
        "recogniser that made these scores, and scores shaped [frames, labels]."
    )
    if columns != count + 1:
        raise InputError(message)
    if str(blank).isdecimal():  # here it is a column, even if a label has those digits
        return _column_number(blank, "--blank", count, spare=1), False
    if blank is None and (column is None or names[column] in _BLANKS_AT_AN_END):
        return count, False  # as NeMo has it
    raise InputError(f"{message} If the list lacks the blank, give its column to --blank.")


def _usual_blank(names: list[str]) -> int | None:
    lowered = [name.lower() for name in names]
    for name in _BLANKS:
        if name in lowered:
            return lowered.index(name)
    for end in (0, len(names) - 1):
        if names[end] in _BLANKS_AT_AN_END:
            return end
    return None


def _column(names: list[str], given: GivenLabel, flag: str, spare: int = 0) -> int:
    """Of a label or a number. `spare` columns may follow those that have names."""
    if isinstance(given, str) and given in names:
        return names.index(given)
    return _column_number(given, flag, len(names), spare)


def _column_number(given: GivenLabel, flag: str, label_count: int, spare: int) -> int:
    digits = str(given)
    if re.fullmatch("[0-9]{1,9}", digits) and int(digits) < label_count + spare:
        return int(digits)
    raise InputError(
        f"{flag} {given!r} is neither a label nor a column from 0 to {label_count - 1}."
    )


def _text(name: str) -> str:
    """What a label writes, before any mark of a subword is taken off."""
    byte = _BYTE.fullmatch(name)
    if byte:
        name = bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    name = re.sub(r"(?<=.)</w>$", " ", name)
    return "" if _NOT_TEXT.fullmatch(name) else re.sub(r"\s", " ", name)


def _with_spaces(
    texts: list[str], names: list[str], blank: int, separator: GivenLabel
) -> tuple[list[str], str]:
    """The texts with a space wherever a word ends, and how the labels show that."""

    def some_text_matches(pattern: str) -> bool:
        return any(re.fullmatch(pattern, text) for text in texts)

    spaced = [text.replace(WORD_START, " ") for text in texts]
    column: int | None
    if separator is not None:
        column = _column(names, separator, "--separator")
        if column == blank:
            raise InputError(f"{separator!r} is the blank, so it cannot be the --separator too.")
    elif spaced != texts:
        return spaced, f"{WORD_START} begins a word"
    elif some_text_matches("##[^#]+"):
        return list(map(_without_hashes, texts)), "a label without ## begins a word"
    elif some_text_matches(".+@@"):
        return list(map(_without_at_signs, texts)), "a label without @@ ends a word"
    elif some_text_matches("Ġ.+"):
        raise InputError(
            "These labels are byte-level subwords, marked with Ġ. Give a JSON list of the text "
            "that each one writes, with a space in place of Ġ."
        )
    else:
        column = _usual_separator(names, blank)

    if column is not None:
        spaced[column] = " "
        return spaced, f"{names[column]!r} separates words"
    if any(" " in text for text in texts):
        return texts, "spaces separate words"
    return texts, "no label separates words"


def _usual_separator(names: list[str], blank: int) -> int | None:
    lowered = [name.lower() for name in names]
    for name in (" ", *SEPARATORS):
        if name in lowered and lowered.index(name) != blank:
            return lowered.index(name)
    return None


def _without_hashes(text: str) -> str:
    if text.startswith("##") and text != "##":
        return text.removeprefix("##")
    return " " + text if text else ""


def _without_at_signs(text: str) -> str:
    if text.endswith("@@"):
        return text.removesuffix("@@")
    return text + " " if text else ""
