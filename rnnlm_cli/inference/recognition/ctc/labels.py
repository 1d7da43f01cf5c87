"""A recogniser's labels: which is the blank, and what text each of the others writes."""

import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.inference.recognition.error_rates import counts_characters
from rnnlm_cli.text.normalise import is_unspaced, normalise
from rnnlm_cli.text.tokenizers.specials import SEPARATORS, WORD_START
from rnnlm_cli.text.tokenizers.token_lists import in_order, listed_tokens, token_list_text

LabelSource = str | os.PathLike[str] | Sequence[str] | Mapping[str, int]
Named = str | int | None  # a label or its column, if the user gave one
_USUAL_FILES = ("vocab.json", "tokens.txt", "labels.txt")
# The earlier name wins: a list may have both a blank and padding.
_BLANKS = (
    "<blank>", "[blank]", "<blk>", "<ctc>", "<ctc_blank>", "<b>", "", "<pad>", "[pad]", "<eps>",
    "<epsilon>",
)  # fmt: skip
_BLANKS_AT_AN_END = ("_", "-", "ε")  # elsewhere in a list, these are text
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|⁇")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


@dataclass(frozen=True)
class Labels:
    # For each column. A space ends a word, and a surrogate is one byte of a character.
    texts: tuple[str, ...]
    names: tuple[str, ...]
    blank: int
    found: str  # all this, for the user

    @property
    def unspaced(self) -> bool:
        """Whether they mostly write a script in which each character counts as a word."""
        return counts_characters(["".join(self.texts)])

    def lacking(self, text: str) -> set[str]:
        """The characters of `text` that they cannot write in any letter case."""
        if any("\udc80" <= letter <= "\udcff" for letter in self._letters):  # bytes write all
            return set()
        return set(text.casefold()) - self._letters - {" "}

    @cached_property
    def _letters(self) -> set[str]:
        return set("".join(self.texts).casefold())

    def counts(self, log_probs: Floats) -> Ids:
        """In how many frames each label is the likeliest."""
        return np.bincount(log_probs.argmax(1) if len(log_probs) else [], minlength=len(self.names))

    def check_blank(self, counts: Ids) -> None:
        """A recogniser gives the blank to many frames."""
        if counts.sum() >= 100 and counts[self.blank] < 0.02 * counts.sum():
            warn(
                f"The blank, column {self.blank}, is hardly ever the likeliest label, and column "
                f"{counts.argmax()} most often is. If that is the blank, name it with --blank."
            )

    def greedy(self, log_probs: Floats) -> str:
        """The text of each frame's likeliest label, with repeats merged."""
        path = itertools.groupby(log_probs.argmax(1).tolist() if len(log_probs) else [])
        text = "".join(self.texts[label] for label, _ in path)
        return tidy(text.encode(errors="surrogateescape").decode(errors="ignore"))


@cache
def is_a_word(character: str) -> bool:
    """As in Chinese. A bilingual recogniser has such characters beside its letters."""
    return is_unspaced(character)


def tidy(text: str) -> str:
    return normalise(" ".join(text.split()))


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
    if path.name == "vocab.json" and (added := path.with_name("added_tokens.json")).is_file():
        try:  # Hugging Face keeps the last few labels there
            more = {id_: name for name, id_ in json.loads(token_list_text(added)).items()}
        except (ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{added} does not map labels to ids.") from error
        names = in_order(added, more | dict(enumerate(names)))
    return names


def _lacks_space(text: str) -> bool:
    firsts = {line.split()[0].lower() for line in text.split("\n") if line.strip()}
    return not (firsts & set(SEPARATORS) or WORD_START in text or '":' in text or '",' in text)


def interpret(
    names: list[str], columns: int | None, blank: Named, separator: Named, place: str
) -> Labels:
    """`columns` are those of the scores at `place`; None if every clip is empty."""
    column = _usual_blank(names) if blank is None else _column(names, blank, "--blank", spare=1)
    unlisted = columns == len(names) + 1 or (columns is None and column in (None, len(names)))
    if unlisted and str(blank).isdecimal():
        column = _column([""] * len(names), blank, "--blank", spare=1)
    elif unlisted and blank is None and (column is None or names[column] in _BLANKS_AT_AN_END):
        column = len(names)  # as NeMo has it
    elif columns not in (None, len(names)):
        raise InputError(
            f"{place} has {columns:,} columns, and there are {len(names):,} labels. Give the "
            "labels of the recogniser that made these scores, and scores shaped [frames, labels]."
            + " If the list lacks the blank, give its column to --blank."
            * unlisted
        )
    elif blank is not None:
        column = _column(names, blank, "--blank")
    if column is None:
        raise InputError("No label is named like a blank, such as <pad>. Name it with --blank.")
    found = f"The blank is column {column} ({'not listed' if unlisted else repr(names[column])})"
    names = [*names[:column], "", *names[column:]] if unlisted else names
    texts, between = _texts(names, column, separator)
    return Labels(texts, tuple(names), column, f"{found}, and {between}.")


def _usual_blank(names: list[str]) -> int | None:
    lowered = [name.lower() for name in names]
    named = [lowered.index(name) for name in _BLANKS if name in lowered]
    named += [end for end in (0, len(names) - 1) if names[end] in _BLANKS_AT_AN_END]
    return named[0] if named else None


def _column(names: list[str], wanted: Named, flag: str, spare: int = 0) -> int:
    if isinstance(wanted, str) and wanted in names:
        return names.index(wanted)
    if re.fullmatch("[0-9]{1,9}", number := str(wanted)) and int(number) < len(names) + spare:
        return int(number)
    raise InputError(
        f"{flag} {wanted!r} is neither a label nor a column from 0 to {len(names) - 1}."
    )


def _texts(names: list[str], blank: int, separator: Named) -> tuple[tuple[str, ...], str]:
    """What each label writes, and how words are separated."""
    texts = [_text(name) for name in names]
    texts[blank], lowered = "", [name.lower() for name in names]
    pieces = [text for text in texts if len(text) > 1]

    def marked(pattern: str) -> bool:
        return any(re.fullmatch(pattern, text) for text in pieces)

    usual = [lowered.index(name) for name in (" ", *SEPARATORS) if name in lowered]
    if separator is not None:
        if (column := _column(names, separator, "--separator")) == blank:
            raise InputError(f"{separator!r} is the blank, so it cannot be the --separator too.")
    elif any(WORD_START in text for text in texts):
        return tuple(t.replace(WORD_START, " ") for t in texts), f"{WORD_START} begins a word"
    elif marked("##[^#]+"):
        spelt = (t[2:] if t.startswith("##") and t[2:] else t and " " + t for t in texts)
        return tuple(spelt), "a label without ## begins a word"
    elif marked(".+@@"):
        spelt = (t[:-2] if t.endswith("@@") else t and t + " " for t in texts)
        return tuple(spelt), "a label without @@ ends a word"
    elif marked("Ġ.+"):
        raise InputError(
            "These labels are byte-level subwords, marked with Ġ. Give a JSON list of the text "
            "that each one writes, with a space in place of Ġ."
        )
    elif usual := [column for column in usual if column != blank]:
        column = usual[0]
    else:
        spaced = any(" " in text for text in texts)
        return tuple(texts), "spaces separate words" if spaced else "no label separates words"
    texts[column] = " "
    return tuple(t.replace(WORD_START, " ") for t in texts), f"{names[column]!r} separates words"


def _text(name: str) -> str:
    if byte := _BYTE.fullmatch(name):
        name = bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    name = re.sub(r"(?<=.)</w>$", " ", name)
    return "" if _NOT_TEXT.fullmatch(name) else re.sub(r"\s", " ", name)
