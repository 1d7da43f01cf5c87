"""ARPA files: written strictly, read leniently."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.ngram.table import LOG10_ZERO, Level, Table
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.text.normalise import folded, is_unspaced, normalise
from rnnlm_cli.text.readers import OPENERS, decoded_blocks
from rnnlm_cli.text.tokenizers.lists import (
    CharacterTokenizer,
    WordTokenizer,
    without_sentence_markers,
)
from rnnlm_cli.text.tokenizers.tokenizer import (
    SEPARATORS,
    WORD_START,
    Encoded,
    Tokenizer,
    first_named,
)

MAX_NGRAMS = 50_000_000
_SPECIALS = ("<unk>", "<s>", "</s>")
_ESCAPED = {word: "\\" + word for word in (*_SPECIALS, "<UNK>")}  # where they are ordinary text
_ROUNDING = 1e-3  # other tools leave a log probability of 0 slightly above it
_LOWEST_LOG10 = 10 * LOG10_ZERO  # stands for -inf, which some tools write
_LOG10_UNLISTED_UNK = -100.0  # as KenLM scores an unknown word, if the file has no <unk>
_LINES_AT_ONCE = 100_000
_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,18})", re.IGNORECASE)
_SECTION = re.compile(r"\\(\d{1,2})-grams:", re.IGNORECASE)

_CODE_POINT = re.compile(r"<U\+([0-9A-F]{4})>")  # how `write_arpa` spells whitespace
_MARKER = re.compile(r"<.+>|\[.+\]")
_BYTE = r"<0x[0-9A-F]{2}>"
_IN_EVERY_LINE = (f"{WORD_START}.*", ".+</w>")
_MARKS = (*_IN_EVERY_LINE, r"##\w+", ".+@@", "Ġ.+", _BYTE)
_MARKED_SHARE = 0.05  # of the tokens; a list of words may have a few by chance
_UNCUT_SHARE = 0.1  # of a text's words
_UNKNOWN_CHARACTER = "\ufffd"


def write_arpa(path: Path, table: Table, tokenizer: Tokenizer) -> None:
    # See `estimate`: the start of a sentence is the table's last token.
    words = np.array([*map(_as_word, tokenizer.tokens), "<s>"], object)
    words[tokenizer.unk] = "<unk>"
    words[tokenizer.eos] = "</s>"
    unigrams = np.delete(np.arange(len(words)), tokenizer.never_predicted)
    opener = OPENERS.get(path.suffix.lower(), open)
    with replacing(path) as partial, opener(partial, "wt", encoding="utf-8", newline="\n") as file:
        sizes = [len(unigrams), *(len(level.keys) for level in table.levels[1:])]
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={size}\n" for n, size in enumerate(sizes, 1))
        for n, size in enumerate(sizes, 1):
            file.write(f"\n\\{n}-grams:\n")
            entries = unigrams if n == 1 else np.arange(size)
            for block in np.array_split(entries, size // _LINES_AT_ONCE + 1):
                file.writelines(_entry_lines(table, n, block, words))
        file.write("\n\\end\\\n")


def _as_word(token: str) -> str:
    """A token as one ARPA word that cannot be taken for a special."""
    if token in _ESCAPED:
        return _ESCAPED[token]
    return re.sub(r"[\s\0]", lambda match: f"<U+{ord(match[0]):04X}>", token)


def _entry_lines(table: Table, n: int, entries: Ids, words: NDArray[np.object_]) -> Iterator[str]:
    """A line for each n-gram: its probability, its words and, below the top order, its back-off."""
    level = table.levels[n - 1]
    grams = zip(*words[_token_ids(table, n, entries)], strict=True)
    columns = [_formatted(level.log10_probs[entries]), map(" ".join, grams)]
    if n < table.order:
        columns.append(_formatted(level.log10_backoffs[entries]))
    return ("\t".join(row) + "\n" for row in zip(*columns, strict=True))


def _formatted(values: Floats) -> Iterator[str]:
    return map("{:.7g}".format, values.tolist())


def _token_ids(table: Table, n: int, entries: Ids) -> Ids:
    """The tokens of those n-grams, `[n, entries]`. A key gives the last token and the context."""
    last_to_first = []
    for level in reversed(table.levels[:n]):
        entries, tokens = np.divmod(level.keys[entries], table.vocab_size)
        last_to_first.append(tokens)
    return np.stack(last_to_first[::-1])


class _Section(NamedTuple):
    """The n-grams of one order, as the file lists them."""

    ids: Ids  # [entries, n]
    log10_probs: Floats
    log10_backoffs: Floats


def read_arpa(path: Path, reading: Reading) -> tuple[Table, Tokenizer]:
    reader = _Reader(path, reading)
    sections = [reader.section(n, count) for n, count in enumerate(reader.header(), 1)]
    if reader.line.lower() != "\\end\\":
        raise reader.error("expected \\end\\")

    unescaped = {escaped: word for word, escaped in _ESCAPED.items()}
    tokens = [unescaped.get(word) or normalise(word) or word for word in reader.words]
    tokenizer = arpa_tokenizer(tokens)
    start = len(tokens)  # see `estimate`: the start of a sentence is the table's last token
    for section in sections:
        section.ids[section.ids == tokenizer.bos] = start
    levels = _levels(sections, vocab_size=start + 1)

    unigrams = levels[0].log10_probs
    if np.isnan(unigrams[tokenizer.eos]):
        raise InputError(f"{path} has no </s> among its unigrams, so it cannot score sentences.")
    unigrams[[tokenizer.bos, start]] = LOG10_ZERO
    np.nan_to_num(unigrams, copy=False, nan=_LOG10_UNLISTED_UNK)
    return Table(levels), tokenizer


def _levels(sections: list[_Section], vocab_size: int) -> list[Level]:
    """Sort the sections into levels. Every prefix of an n-gram gets an entry, listed or not."""
    levels = []
    # For each n-gram of each section, the index of its prefix in the level that was built last.
    prefixes = [np.zeros(len(section.ids), np.int64) for section in sections]
    for n, section in enumerate(sections):
        needed_keys = [
            prefixes[k] * vocab_size + sections[k].ids[:, n] for k in range(n, len(sections))
        ]
        keys = np.arange(vocab_size) if n == 0 else np.unique(np.concatenate(needed_keys))
        prefixes[n:] = [np.searchsorted(keys, needed) for needed in needed_keys]
        log10_probs = np.full(len(keys), np.nan, np.float32)
        log10_probs[prefixes[n]] = section.log10_probs
        log10_backoffs = np.zeros(len(keys), np.float32)
        log10_backoffs[prefixes[n]] = section.log10_backoffs
        levels.append(Level(keys, log10_probs, log10_backoffs))
    return levels


class _Reader:
    """Goes through the lines of an ARPA file that are not blank. `line` is the current one."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._lines = self._filled_lines(reading)
        self._line_number = 0
        self.line = ""
        self.words = list(_SPECIALS)
        self._ids = {word: id_ for id_, word in enumerate(_SPECIALS)}

    def _filled_lines(self, reading: Reading) -> Iterator[str]:
        for block in decoded_blocks(self._path, reading):
            for line in block.split("\n")[:-1]:
                self._line_number += 1
                self.line = line.strip(" \t\ufeff")
                if self.line:
                    yield self.line
        self.line = ""

    def error(self, problem: str) -> InputError:
        found = repr(self.line[:60]) if self.line else "the end of the file"
        return InputError(f"{self._path}, line {self._line_number}: {problem}, found {found}.")

    def header(self) -> list[int]:
        """The number of n-grams of each order. Prose above them may mention \\data\\ too."""
        counts: list[int] = []
        in_data = False
        for line in self._lines:
            match = _COUNT.fullmatch(line) if in_data else None
            if match and int(match[1]) == len(counts) + 1:
                counts.append(int(match[2]))
            elif counts:
                break
            else:
                in_data = line.lower() == "\\data\\"
        if not counts:
            raise InputError(
                f"{self._path} is neither a run folder nor an ARPA file: it has no \\data\\ line."
            )
        if sum(counts) > MAX_NGRAMS:
            raise InputError(
                f"{self._path} has {sum(counts):,} n-grams, over the limit of {MAX_NGRAMS:,}. "
                "Prune it, or use KenLM."
            )
        return counts

    def section(self, n: int, count: int) -> _Section:
        ids = array("q")  # these take far less memory than lists
        log10_probs = array("f")
        log10_backoffs = array("f")
        heading = _SECTION.fullmatch(self.line)
        if heading and int(heading[1]) == n:
            for line in self._lines:
                if line[0] == "\\":
                    break
                fields = [field for field in line.replace("\t", " ").split(" ") if field]
                log10_prob, log10_backoff = self._numbers(fields, n)
                log10_probs.append(log10_prob)
                log10_backoffs.append(log10_backoff)
                if n == 1:
                    self._add_word(fields[1])
                try:
                    ids.extend([self._ids[word] for word in fields[1 : n + 1]])
                except KeyError as error:
                    raise self.error(f"the word {error} is not among the unigrams") from None
        elif count:
            raise self.error(f"expected \\{n}-grams:")
        if len(log10_probs) != count:
            raise self.error(f"the header promises {count:,} {n}-grams; after {len(log10_probs):,}")
        grams = np.array(ids, np.int64).reshape(-1, n)
        return _Section(grams, np.array(log10_probs), np.array(log10_backoffs))

    def _numbers(self, fields: list[str], n: int) -> tuple[float, float]:
        """The probability and the back-off of an entry, whose back-off may be left out."""
        try:
            log10_prob = max(float(fields[0]), _LOWEST_LOG10)
            log10_backoff = max(float(fields[-1]), _LOWEST_LOG10) if len(fields) == n + 2 else 0.0
        except ValueError:
            log10_prob = log10_backoff = math.nan
        is_sound = log10_prob <= _ROUNDING and math.isfinite(log10_backoff)
        if not is_sound or not n + 1 <= len(fields) <= n + 2:
            raise self.error(f"expected a log probability, {n} word(s) and a back-off")
        return min(log10_prob, 0.0), log10_backoff

    def _add_word(self, word: str) -> None:
        if word == "<UNK>":
            self._ids[word] = self._ids["<unk>"]
        elif word not in self._ids:
            self._ids[word] = len(self.words)
            self.words.append(word)


def arpa_tokenizer(words: list[str]) -> Tokenizer:
    """The file does not say if its "words" are letters or subwords, so their shapes must.

    The first three are <unk>, <s> and </s>.
    """
    ordinary = [word for word in words if not _MARKER.fullmatch(word)]
    for mark in _MARKS:
        marked = [word for word in words if re.fullmatch(mark, word)]
        if len(marked) > max(1, _MARKED_SHARE * len(ordinary)) or (
            mark == _BYTE and len(marked) == 256
        ):
            return _Parts(tokens=words, unk=0, bos=1, eos=2, mark=mark)
    if any(len(word) > 1 for word in ordinary):
        return WordTokenizer(tokens=words, unk=0, bos=1, eos=2)

    tokens = list(map(_unescaped, words))
    space = first_named(tokens, (" ", WORD_START, *SEPARATORS))
    if space is None and not is_unspaced("".join(ordinary)):  # they may be words, such as digits
        return _Parts(tokens=words, unk=0, bos=1, eos=2)
    separator = None if " " in tokens else space
    return _Characters(tokens=tokens, unk=0, bos=1, eos=2, separator=separator)


def _unescaped(word: str) -> str:
    return _CODE_POINT.sub(lambda match: chr(int(match[1], 16)), word)


class _Characters(CharacterTokenizer):
    """It reads plain text, and also text with a space after each token, as other tools need it."""

    def prepared(self, text: str) -> str:
        fields = without_sentence_markers(text).split()
        if len(fields) > 1 and all(len(f) == 1 or _MARKER.fullmatch(f) for f in fields):
            return "".join(map(self._character, fields))
        return text if " " in self._ids else text.replace(" ", "")

    def _character(self, field: str) -> str:
        if self.separator is not None and field == self.tokens[self.separator]:
            return " "
        character = _unescaped(field)
        return character if len(character) == 1 else _UNKNOWN_CHARACTER


@dataclass(frozen=True, kw_only=True, eq=False)
class _Parts(WordTokenizer):
    """Parts of words. Only the tool that made them can cut a text into them, so it must be cut."""

    mark: str = ""  # a pattern for the tokens that show them to be subwords

    def encode(self, texts: Sequence[str]) -> Encoded:
        words = " ".join(map(self.prepared, texts)).split()
        if not self._are_cut(words):
            kind = "subwords" if self.mark else "single characters"
            ordinary = [token for token in self.tokens if not _MARKER.fullmatch(token)]
            examples = [token for token in ordinary if re.fullmatch(self.mark, token)] or ordinary
            raise InputError(
                f"This ARPA file holds tokens, not words: {kind} such as {some_of(examples)}. "
                f"The text ({' '.join(words)[:40]!r}) is not cut into them. Give --model the "
                "model's run folder, or a model of words, as `rnnlm ngram CORPUS --tokenizer word` "
                "makes."
            )
        return super().encode(texts)

    def _are_cut(self, words: list[str]) -> bool:
        marked = sum(bool(re.fullmatch(self.mark, word)) for word in words)
        if words and not marked and self.mark in _IN_EVERY_LINE:
            return False
        unknown = [word for word in words if len(word) > 1 and word not in self._ids]
        uncut = [word for word in unknown if not self._letters.isdisjoint(folded(word))]
        return len(uncut) <= max(marked, _UNCUT_SHARE * len(words))

    @cached_property
    def _letters(self) -> set[str]:
        return set(folded("".join(t for t in self.tokens if not _MARKER.fullmatch(t))))
