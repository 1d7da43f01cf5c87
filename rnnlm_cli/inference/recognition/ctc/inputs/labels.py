"""A recogniser's labels: which is the blank, and what text each of the others writes."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.recognition.ctc.inputs import label_files
from rnnlm_cli.inference.recognition.error_rates import counts_characters
from rnnlm_cli.inference.recognition.tree.prefixes import is_byte
from rnnlm_cli.text.normalise import tidy
from rnnlm_cli.text.tokenizers.specials import SEPARATORS, WORD_START
from rnnlm_cli.text.tokenizers.token_lists import in_order

LabelSource = str | os.PathLike[str] | Sequence[str] | Mapping[str, int]
GivenLabel = str | int | None  # a label or its column, if the user gave one
_USUAL_FILES = (
    "vocab.json", "tokens.txt", "labels.txt", "tokenizer.json", "alphabet.txt", "dict.ltr.txt",
    "label_encoder.txt",
)  # fmt: skip
# The earlier name wins: a list may have both a blank and padding.
_BLANKS = (
    "<blank>", "[blank]", "<blk>", "<ctc>", "<ctc_blank>", "<b>", "", "<pad>", "[pad]", "<eps>",
    "<epsilon>",
)  # fmt: skip
_BLANKS_AT_AN_END = ("_", "-", "ε", "blank")  # elsewhere in a list, these are text
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|⁇")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_SHIFTS = (-4, -3, -2, -1, 1, 2, 3, 4)
_FEWEST_FRAMES = 20  # that can show which of all the columns is the blank


@dataclass(frozen=True)
class Labels:
    texts: tuple[str, ...]  # what each column writes. A space ends a word
    blank: int
    blank_is_listed: bool
    description: str  # of the blank and of how words are separated, for the user
    names: tuple[str, ...]  # of the columns, with "" for a blank that is not listed
    separator: GivenLabel

    @cached_property
    def alphabet(self) -> str:
        return "".join(self.texts)

    @property
    def unspaced(self) -> bool:
        """Whether they mostly write a script in which each character counts as a word."""
        return counts_characters([self.alphabet])

    def lacking(self, text: str) -> set[str]:
        """The characters of `text` that they cannot write in any letter case."""
        if any(map(is_byte, self._letters)):  # bytes write all
            return set()
        return set(text.casefold()) - self._letters - {" "}

    @cached_property
    def _letters(self) -> set[str]:
        return set(self.alphabet.casefold())

    def wins(self, log_probs: Floats) -> Ids:
        """In how many frames each label is the likeliest."""
        return np.bincount(likeliest_labels(log_probs), minlength=len(self.texts))

    def check_blank(self, wins: Ids) -> None:
        """A recogniser gives many frames to the blank, or to another label without letters."""
        frames = wins.sum()
        commonest = int(wins.argmax())
        is_named_blank = commonest != self.blank and self.names[commonest].lower() in _BLANKS
        if frames and is_named_blank and not self.blank_is_listed:
            raise InputError(
                f"The scores have one column more than the labels, and {self.names[commonest]!r} "
                "is the commonest label. Add the missing label to the list, or put "
                "added_tokens.json beside vocab.json. If the missing label is the blank, give its "
                "column to --blank."
            )
        if wins[self.blank] >= 0.02 * frames:
            return
        other_end = len(self.names) - 1 if self.blank == 0 else 0
        is_letter = bool(self.texts[commonest].strip()) or not self.blank_is_listed
        if not self.blank_is_listed and wins[other_end] > max(1, 0.2 * frames):
            likely_blank = other_end  # a blank that is not listed is first or last
        elif is_letter and frames >= _FEWEST_FRAMES and wins[commonest] > 0.4 * frames:
            likely_blank = commonest
        else:
            return
        _, remedy = self.with_other_blank(likely_blank)[0]
        raise InputError(
            f"The blank, column {self.blank}, is hardly ever the likeliest label, and column "
            f"{likely_blank} often is. {remedy}"
        )

    def with_other_blank(self, blank: int) -> list["OtherReading"]:
        """The likelier reading is first. In one, the blank moves and the other labels make room."""
        moved = list(self.names)
        name = moved.pop(self.blank)
        moved.insert(blank, name)
        if not self.blank_is_listed:
            return [(self._renamed(moved, blank), f"Give --blank {blank}.")]
        flag = f"column:{blank}" if str(blank) in self.names else blank
        readings = [(self._renamed(list(self.names), blank), f"Give --blank {flag}.")]
        if not _text(name) or name in _BLANKS_AT_AN_END:
            remedy = f"Take {name!r} out of the labels, and give --blank {blank}."
            readings.insert(0, (self._renamed(moved, blank), remedy))
        return readings

    def shifted(self) -> list["OtherReading"]:
        """As if the list had a few labels too many or too few at its start."""
        others = [name for column, name in enumerate(self.names) if column != self.blank]
        readings = []
        for shift in _SHIFTS:
            names = others[shift:] + others[:shift]
            names.insert(self.blank, self.names[self.blank])
            remedy = "Give the labels of the recogniser that made these scores, in its own order."
            readings.append((self._renamed(names, self.blank), remedy))
        return readings

    def _renamed(self, names: list[str], blank: int) -> "Labels":
        separator = None
        if self.separator is not None:  # its column may have moved
            name = self.names[_column(list(self.names), self.separator, "--separator")]
            if name != names[blank]:
                separator = names.index(name)
        return interpret(names, len(names), blank, separator, "")

    def greedy(self, log_probs: Floats) -> str:
        """The text of each frame's likeliest label."""
        return self.text_of(likeliest_labels(log_probs))

    def text_of(self, path: Ids) -> str:
        """Of a label for each frame, with repeats merged."""
        text = "".join(self.texts[label] for label, _ in itertools.groupby(path.tolist()))
        return tidy(text.encode(errors="surrogateescape").decode(errors="ignore"))


OtherReading = tuple[Labels, str]  # what the columns may mean instead, and how to ask for that


def likeliest_labels(log_probs: Floats) -> Ids:
    return log_probs.argmax(1) if len(log_probs) else np.zeros(0, np.int64)


def labels_beside(scores: Path) -> Path:
    folders = [scores, scores.absolute().parent] if scores.is_dir() else [scores.parent]
    for folder, name in itertools.product(folders, _USUAL_FILES):
        if (folder / name).is_file():
            return folder / name
    raise InputError("Name the recogniser's labels with --labels: a vocab.json or a token list.")


def label_names(source: LabelSource) -> list[str]:
    if isinstance(source, str | os.PathLike):
        return _without_padding(label_files.read_labels(Path(source)))
    if isinstance(source, Mapping):
        if len(set(source.values())) < len(source):
            raise InputError("labels gives the same id to several labels.")
        source = in_order("labels", {id_: name for name, id_ in source.items()})
    if not len(source) or not all(isinstance(name, str) for name in source):
        raise InputError("labels must be a file, a list of texts, or a dict from labels to ids.")
    return _without_padding(list(source))


def _without_padding(names: list[str]) -> list[str]:
    """Spaces around a label show where a word ends, unless the labels show that in another way."""
    bare = [name.strip() or name[:1] for name in names]
    texts = [name for name in bare if not _NOT_TEXT.fullmatch(name)]
    are_characters = sum(len(text) <= 1 for text in texts) >= 0.9 * len(texts)
    has_separator = any(name.lower() in (" ", *SEPARATORS) for name in bare)
    if any(re.fullmatch(f"{WORD_START}.*|##[^#]+|.+@@|.+</w>", text) for text in texts):
        return bare
    if are_characters and (has_separator or counts_characters(texts)):
        return bare
    return [name.strip("\r\n") or name for name in names]


def interpret(
    names: list[str], columns: int | None, blank: GivenLabel, separator: GivenLabel, place: str
) -> Labels:
    """`columns` are those of the scores at `place`; None if every clip is empty."""
    names = _fitted_to_columns(names, columns)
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
    return Labels(tuple(texts), blank_column, is_listed, description, tuple(names), separator)


def _fitted_to_columns(names: list[str], columns: int | None) -> list[str]:
    if names[-1] == label_files.OPTIONAL_SPACE:
        names = names[:-1]
        if columns == len(names) + 2:
            return ["<blank>", *names, " "]
    if columns and all(_NOT_TEXT.fullmatch(name) and not _text(name) for name in names[columns:]):
        return names[:columns]  # such as <s> or #0, which the recogniser has no columns for
    return names


def _find_blank(
    names: list[str], columns: int | None, blank: GivenLabel, place: str
) -> tuple[int, bool]:
    """The blank's column, and whether `names` has it. If not, the scores have one more column."""
    count = len(names)
    if columns == count + 1 and str(blank).removeprefix("column:").isdecimal():
        # The list lacks the blank, so this is a column, even if a label has those digits.
        return _column_number(blank, "--blank", count, spare=1), False
    if columns is None and str(blank).isdecimal():  # there are no frames to read
        blank = int(str(blank))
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
    if blank is None:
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
    if not isinstance(given, str):
        return _column_number(given, flag, len(names), spare)
    if given.startswith("label:") and given.removeprefix("label:") in names:
        return names.index(given.removeprefix("label:"))
    if given not in names:
        return _column_number(given, flag, len(names), spare)
    if not re.fullmatch("[0-9]{1,9}", given) or int(given) >= len(names):
        return names.index(given)
    usual = _usual_blank(names) if flag == "--blank" else _usual_separator(names, blank=-1)
    if int(given) not in (names.index(given), usual):
        raise InputError(
            f"{flag} {given} may mean the label {given!r}, or column {given}, which has the label "
            f"{names[int(given)]!r}. Give {flag} label:{given} or {flag} column:{given}."
        )
    return int(given)


def _column_number(given: GivenLabel, flag: str, label_count: int, spare: int) -> int:
    digits = str(given).removeprefix("column:")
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
