"""ARPA files: written strictly, read leniently."""

import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.ngram.estimate import LOG10_ZERO
from rnnlm_cli.ngram.table import Level, Table
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import OPENERS, decoded_blocks
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer

MAX_NGRAMS = 50_000_000
_SPECIALS = ("<unk>", "<s>", "</s>")
_ESCAPED = {word: "\\" + word for word in (*_SPECIALS, "<UNK>")}  # where they are ordinary text
_ROUNDING = 1e-3  # other tools leave a log probability of 0 slightly above it
_NO_UNKNOWN_WORD = -100.0  # as KenLM scores it
_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,18})", re.IGNORECASE)
_SECTION = re.compile(r"\\(\d{1,2})-grams:", re.IGNORECASE)


def write_arpa(path: Path, table: Table, tokenizer: Tokenizer) -> None:
    names = np.array([*map(_word, tokenizer.tokens), "<s>"], object)
    names[[tokenizer.unk, tokenizer.eos]] = "<unk>", "</s>"
    listed = np.delete(np.arange(len(names)), tokenizer.never_predicted)
    opener = OPENERS.get(path.suffix.lower(), open)
    with replacing(path) as partial, opener(partial, "wt", encoding="utf-8", newline="\n") as file:
        sizes = [len(listed), *(len(level.keys) for level in table.levels[1:])]
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={size}\n" for n, size in enumerate(sizes, 1))
        for n, level in enumerate(table.levels, 1):
            file.write(f"\n\\{n}-grams:\n")
            entries = np.arange(len(level.keys)) if n > 1 else listed
            for block in np.array_split(entries, len(entries) // 100_000 + 1):
                columns = [map("{:.7g}".format, level.log10_probs[block].tolist())]
                columns.append(map(" ".join, zip(*names[_tokens(table, n, block)], strict=True)))
                if n < table.order:
                    columns.append(map("{:.7g}".format, level.log10_backoffs[block].tolist()))
                file.writelines("\t".join(row) + "\n" for row in zip(*columns, strict=True))
        file.write("\n\\end\\\n")


def _word(token: str) -> str:
    """A token as one ARPA word that cannot be taken for a special."""
    if token in _ESCAPED:
        return _ESCAPED[token]
    return re.sub(r"[\s\0]", lambda m: f"<U+{ord(m[0]):04X}>", token)


def _tokens(table: Table, n: int, entries: Ids) -> Ids:
    """`[n, entries]`"""
    columns = []
    for level in table.levels[n - 1 :: -1]:
        entries, tokens = np.divmod(level.keys[entries], table.vocab_size)
        columns.append(tokens)
    return np.stack(columns[::-1])


def read_arpa(path: Path, reading: Reading) -> tuple[Table, Tokenizer]:
    reader = _Reader(path, reading)
    sections = [reader.section(n, count) for n, count in enumerate(reader.header(), 1)]
    if reader.line.lower() != "\\end\\":
        raise reader.error("expected \\end\\")

    plain = {escaped: word for word, escaped in _ESCAPED.items()}
    tokens = [plain.get(word) or normalise(word) or word for word in reader.words]
    tokenizer = ListTokenizer(kind="word", tokens=tokens, unk=0, bos=1, eos=2)
    size = len(tokens) + 1  # see `estimate`: the start of a sentence is the table's last token
    grams = [np.where(ids == tokenizer.bos, size - 1, ids) for ids, _ in sections]
    levels = []
    contexts = [np.zeros(len(ids), np.int64) for ids in grams]
    for n, (_, values) in enumerate(sections):
        # Any prefix of a longer n-gram needs an entry, even if the file pruned it.
        wanted = [c * size + ids[:, n] for c, ids in zip(contexts[n:], grams[n:], strict=True)]
        keys = np.unique(np.concatenate(wanted)) if n else np.arange(size)
        contexts[n:] = [np.searchsorted(keys, some) for some in wanted]
        level = Level(keys, np.full(len(keys), np.nan, np.float32), np.zeros(len(keys), np.float32))
        level.log10_probs[contexts[n]], level.log10_backoffs[contexts[n]] = values.T
        levels.append(level)
    unigrams = levels[0].log10_probs
    if np.isnan(unigrams[tokenizer.eos]):
        raise InputError(f"{path} has no </s> among its unigrams, so it cannot score sentences.")
    unigrams[[tokenizer.bos, -1]] = LOG10_ZERO
    np.nan_to_num(unigrams, copy=False, nan=_NO_UNKNOWN_WORD)
    return Table(levels), tokenizer


class _Reader:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._lines = self._filled_lines(reading)
        self._number, self.line = 0, ""
        self.words = list(_SPECIALS)
        self._ids = {word: id_ for id_, word in enumerate(_SPECIALS)}

    def _filled_lines(self, reading: Reading) -> Iterator[str]:
        for block in decoded_blocks(self._path, reading):
            for line in block.split("\n")[:-1]:
                self._number += 1
                self.line = line.strip(" \t\ufeff")
                if self.line:
                    yield self.line
        self.line = ""

    def error(self, problem: str) -> InputError:
        found = repr(self.line[:60]) if self.line else "the end of the file"
        return InputError(f"{self._path}, line {self._number}: {problem}, found {found}.")

    def header(self) -> list[int]:
        """The counts after the first line of \\data\\ that has any. Ends on the line after them."""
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

    def section(self, n: int, count: int) -> tuple[Ids, np.ndarray]:
        """`[entries, n]` ids, and `[entries, 2]` probabilities and back-offs."""
        ids, values = array("q"), array("f")
        heading = _SECTION.fullmatch(self.line)
        if heading and int(heading[1]) == n:
            for line in self._lines:
                if line[0] == "\\":
                    break
                self._entry(line, n, ids, values)
        elif count:
            raise self.error(f"expected \\{n}-grams:")
        if len(values) != 2 * count:
            raise self.error(f"the header promises {count:,} {n}-grams; after {len(values) // 2:,}")
        return np.array(ids, np.int64).reshape(-1, n), np.array(values).reshape(-1, 2)

    def _entry(self, line: str, n: int, ids: "array[int]", values: "array[float]") -> None:
        fields = [field for field in line.replace("\t", " ").split(" ") if field]
        try:
            log10_prob = max(float(fields[0]), LOG10_ZERO * 10)
            backoff = max(float(fields[-1]), LOG10_ZERO * 10) if len(fields) == n + 2 else 0.0
            if (
                len(fields) not in (n + 1, n + 2)
                or log10_prob > _ROUNDING
                or not math.isfinite(log10_prob + backoff)
            ):
                raise ValueError
        except ValueError:
            raise self.error(f"expected a log probability, {n} word(s) and a back-off") from None
        if n == 1 and fields[1] not in self._ids:
            self._ids[fields[1]] = 0 if fields[1] == "<UNK>" else len(self.words)
            self.words += [fields[1]] if fields[1] != "<UNK>" else []
        try:
            ids.extend([self._ids[word] for word in fields[1 : n + 1]])
        except KeyError as error:
            raise self.error(f"the word {error} is not among the unigrams") from None
        values.extend((min(log10_prob, 0.0), backoff))
