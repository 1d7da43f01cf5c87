"""A recogniser's labels: their files, which is the blank, and what text the others write."""

import ast
import codecs
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.recognition.error_rates import counts_characters
from rnnlm_cli.text.normalise import folded, has_word_spaces, needs_no_space, tidy
from rnnlm_cli.text.tokenizers.saved import (
    by_ids,
    in_order,
    listed_tokens,
    parsed_json,
    token_list_text,
)
from rnnlm_cli.text.tokenizers.tokenizer import SEPARATORS, WORD_START, first_named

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
_SEPARATORS = (" ", *SEPARATORS)
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|⁇")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_SHIFTS = (-4, -3, -2, -1, 1, 2, 3, 4)

# PaddleOCR may add a space to its list of characters. Only the width of the scores can tell.
_OPTIONAL_SPACE = "<optional space>"
_FAIRSEQ_SPECIALS = ("<blank>", "<pad>", "</s>", "<unk>")
_REMEDY = "Give a JSON list of the labels, in the order of the columns."
_ADDED_TOKENS = "added_tokens.json"  # Hugging Face keeps the last few labels there
_TOKENIZER_CONFIG = "tokenizer_config.json"


@dataclass(frozen=True)
class Labels:
    texts: tuple[str, ...]  # what each column writes. A space ends a word
    blank: int
    blank_is_listed: bool
    description: str  # of the blank and of how words are separated, for the user
    names: tuple[str, ...]  # of the columns, with "" for a blank that is not listed
    separator: GivenLabel
    word_spaces: bool = False  # the recogniser writes them even in a script that needs none

    @cached_property
    def alphabet(self) -> str:
        return "".join(self.texts)

    @cached_property
    def letters_are_words(self) -> bool:
        """Whether they write a script such as Chinese, in which each character is then a word."""
        may_be = any(needs_no_space(letter) or is_byte(letter) for letter in self.alphabet)
        return may_be and not self.word_spaces

    def as_used_in(self, greedy_text: str) -> "Labels":
        """A separator among the labels proves nothing: many recognisers never write theirs."""
        return replace(self, word_spaces=has_word_spaces(greedy_text))

    def lacking(self, text: str) -> set[str]:
        """The characters of `text` that they cannot write in any letter case, or from parts."""
        if any(map(is_byte, self._letters)):  # bytes write all
            return set()
        others = {character for character in set(text) if folded(character) not in self._letters}
        return {other for other in others if not self._letters.issuperset(folded(other))}

    @cached_property
    def _letters(self) -> set[str]:
        return {" ", *map(folded, self.alphabet)}

    def with_other_blank(self, blank: int) -> list["OtherReading"]:
        """The likelier reading is first. In one, the blank moves and the other labels make room."""
        if blank == self.blank:
            return []
        moved = list(self.names)
        name = moved.pop(self.blank)
        moved.insert(blank, name)
        flag = f"column:{blank}" if str(blank) in self.names else blank
        if self.blank_is_listed:
            remedy_if_moved = f"Take {name!r} out of the labels, and give --blank {blank}."
            remedy = f"Give --blank {flag}."
        else:
            remedy_if_moved = f"Give --blank {blank}."
            remedy = "Add the last label to the list, or put added_tokens.json beside vocab.json."
        readings = [(self._renamed(list(self.names), blank), remedy)]
        if not _text(name) or name in _BLANKS_AT_AN_END:
            readings.insert(0, (self._renamed(moved, blank), remedy_if_moved))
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
        separator = self.separator
        if separator is not None:  # its column may have moved
            column = names.index(self.names[_column(list(self.names), separator, "--separator")])
            separator = None if column == blank else column
        return interpret(names, len(names), blank, separator, "")

    def greedy(self, log_probs: Floats) -> str:
        """The text of each frame's likeliest label."""
        return self.text_of(greedy_path(log_probs))

    def text_of(self, path: Ids) -> str:
        text = "".join(self.texts[label] for label in path.tolist())
        return tidy(joined_bytes(text)[0])


OtherReading = tuple[Labels, str]  # what the columns may mean instead, and how to ask for that


def is_byte(character: str) -> bool:
    """A label that is only one byte of a character is written as a surrogate."""
    return "\udc80" <= character <= "\udcff"


def joined_bytes(text: str) -> tuple[str, str]:
    """The characters that such bytes make, and those of the bytes that still wait for more."""
    data = text.encode(errors="surrogateescape")
    characters, bytes_used = codecs.utf_8_decode(data, "ignore")
    return characters, data[bytes_used:].decode(errors="surrogateescape")


def greedy_path(log_probs: Floats) -> Ids:
    """The likeliest label of each frame, with repeats merged."""
    labels = log_probs.argmax(1) if len(log_probs) else np.zeros(0, np.int64)
    return labels[np.diff(labels, prepend=-1) != 0]


def labels_beside(scores: Path) -> Path:
    folders = [scores, scores.absolute().parent] if scores.is_dir() else [scores.parent]
    for folder, name in itertools.product(folders, _USUAL_FILES):
        if (folder / name).is_file():
            return folder / name
    raise InputError("Name the recogniser's labels with --labels: a vocab.json or a token list.")


def files_read_for(labels: Path) -> list[Path]:
    return [labels, labels.with_name(_ADDED_TOKENS), labels.with_name(_TOKENIZER_CONFIG)]


def label_names(source: LabelSource) -> list[str]:
    if isinstance(source, str | os.PathLike):
        return _without_padding(_read_labels(Path(source)))
    if isinstance(source, Mapping):
        source = in_order("labels", by_ids("labels", dict(source), ""))
    if not len(source) or not all(isinstance(name, str) for name in source):
        raise InputError("labels must be a file, a list of texts, or a dict from labels to ids.")
    return _without_padding(list(source))


def _without_padding(names: list[str]) -> list[str]:
    """Spaces around a label show where a word ends, unless the labels show that in another way."""
    bare = [name.strip() or name[:1] for name in names]
    texts = [name for name in bare if not _NOT_TEXT.fullmatch(name)]
    are_characters = sum(len(text) <= 1 for text in texts) >= 0.9 * len(texts)
    has_separator = first_named(bare, _SEPARATORS) is not None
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
    if names[-1] == _OPTIONAL_SPACE:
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
    named = first_named(names, _BLANKS)
    if named is not None:
        return named
    return next((end for end in (0, len(names) - 1) if names[end] in _BLANKS_AT_AN_END), None)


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
    usual = _usual_blank(names) if flag == "--blank" else first_named(names, _SEPARATORS)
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
        spaced = [f" {text}".replace(" ##", "") if text else "" for text in texts]
        return spaced, "a label without ## begins a word"
    elif some_text_matches(".+@@"):
        spaced = [f"{text} ".replace("@@ ", "") if text else "" for text in texts]
        return spaced, "a label without @@ ends a word"
    elif some_text_matches("Ġ.+"):
        raise InputError(
            "These labels are byte-level subwords, marked with Ġ. Give a JSON list of the text "
            "that each one writes, with a space in place of Ġ."
        )
    else:
        column = first_named([*names[:blank], "", *names[blank + 1 :]], _SEPARATORS)

    if column is not None:
        spaced[column] = " "
        return spaced, f"{names[column]!r} separates words"
    if any(" " in text for text in texts):
        return texts, "spaces separate words"
    return texts, "no label separates words"


def _read_labels(path: Path) -> list[str]:
    if path.suffix == ".model" and path.is_file():
        return _from_sentencepiece(path)
    text = token_list_text(path)
    if path.suffix == ".json" or re.match(r'\s*(\{\s*"[^\n]*":|\[\s*"[^\n]*",)', text):
        return _from_json(path, text)
    lines = [line for line in text.split("\n") if line]
    if lines and all(len(line) == 1 for line in lines):
        return [*lines, _OPTIONAL_SPACE]
    filled = [line.rstrip(" \t") for line in lines if line.strip(" \t")]
    if filled and re.fullmatch(r"""(['"]).*\1 => \d+""", filled[0]):
        return _from_speechbrain(path, filled)
    if any(re.match(r"#.* [^\d\s-]", line) for line in lines):  # DeepSpeech's has remarks
        labels = [line for line in lines if line[0] != "#" and (line == " " or line.strip(" \t"))]
        return [label.replace("\\#", "#") for label in labels]
    if filled and all(re.fullmatch(r"[^\t]+\t(0|-[\d.e+-]+)", line) for line in filled):
        return [line.split("\t")[0] for line in filled]  # SentencePiece's pieces and scores
    if _has_counts(filled, path.name):
        return [*_FAIRSEQ_SPECIALS, *(line.split(" ")[0] for line in filled)]
    first_fields = {line.split(" ")[0].split("\t")[0].lower() for line in filled}
    if WORD_START not in text and first_fields.isdisjoint(SEPARATORS):
        # Nothing else separates words, so a line of one space is a label, and not an empty line.
        text = re.sub("^ $", "<space>", text, count=1, flags=re.MULTILINE)
    try:
        return listed_tokens(path, text, _REMEDY)
    except InputError as error:
        problem = str(error).partition(" If the numbers")[0]  # that advice is for --tokenizer
        raise InputError(f"{problem} {_REMEDY}") from error


def _from_sentencepiece(path: Path) -> list[str]:
    try:
        pieces = SentencePieceProcessor(model_proto=path.read_bytes())
        return in_order(path, {id_: pieces.id_to_piece(id_) for id_ in range(len(pieces))})
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is not a SentencePiece model. {_REMEDY}") from error


def _has_counts(lines: list[str], name: str) -> bool:
    """fairseq lists `label count`, the commonest first. Ids would all differ and reach 0."""
    if len(lines) < 2 or not all(re.fullmatch(r"\S+ \d{1,18}", line) for line in lines):
        return False
    numbers = [int(line.split(" ")[1]) for line in lines]
    never_rise = numbers == sorted(numbers, reverse=True)
    return (never_rise or name.startswith("dict.")) and sorted(numbers) != list(range(len(numbers)))


def _from_speechbrain(path: Path, lines: list[str]) -> list[str]:
    """Lines of `'a' => 3`, then a line of `=`, and then settings."""
    by_id = {}
    for line in lines:
        if line.startswith("="):
            break
        name, _, id_ = line.rpartition(" => ")
        try:
            by_id[int(id_)] = str(ast.literal_eval(name))
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{path}: expected 'label' => id, not {line!r}. {_REMEDY}") from error
    return in_order(path, by_id)


def _from_json(path: Path, text: str) -> list[str]:
    content = parsed_json(path, text)
    added: Any = {}
    parts = content if isinstance(content, dict) else {}
    is_tokenizer = isinstance(parts.get("model"), dict)
    if not is_tokenizer and set(map(type, parts.values())) == {dict}:  # by language, as in MMS
        content = content[_language(path, list(content))]
    elif path.name == "vocab.json" and path.with_name(_ADDED_TOKENS).is_file():
        added_path = path.with_name(_ADDED_TOKENS)
        added = parsed_json(added_path, token_list_text(added_path))
    try:
        if is_tokenizer:
            added = {token["content"]: token["id"] for token in content.get("added_tokens", [])}
            content = content["model"]["vocab"]
            if isinstance(content, list):
                content = [piece for piece, _score in content]
        by_id = {id_: name for name, id_ in added.items()}
    except (KeyError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} or its list of added tokens does not map labels to ids. {_REMEDY}"
        ) from error
    return in_order(path, by_id | by_ids(path, content, _REMEDY))


def _language(path: Path, languages: list[str]) -> str:
    if len(languages) == 1:
        return languages[0]
    config = path.with_name(_TOKENIZER_CONFIG)
    if config.is_file():
        settings = parsed_json(config, token_list_text(config))
        if isinstance(settings, dict) and settings.get("target_lang") in languages:
            return str(settings["target_lang"])
    raise InputError(
        f"{path} has labels for several languages: {some_of(languages)}. Name the one that was "
        f'recognised in {config}, as in {{"target_lang": "{languages[0]}"}}.'
    )
