"""The whole job: count the words of both texts, score every line or record, and write the best.

The lines or records that are kept are written exactly as they came.
"""

import contextlib
import hashlib
import itertools
import math
import re
import shutil
import sys
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.inference import Selecting
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.copies import copying, require_fitting_name, require_one_format
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.text.items import Block, Note, RecalledReading, read_items
from rnnlm_cli.text.normalise import UNSPACED
from rnnlm_cli.text.readers import (
    JSON_LINES_ADVICE,
    STDIN,
    chosen_files,
    decoded_blocks,
    display_name,
    expand,
    is_pipe,
)
from rnnlm_cli.text.records.formats import PLAIN, OpenedFile, open_file

_WANTED_SHARE = 0.6  # of a word's probability. The rest is the pool's, so that it is never 0
# In a script without spaces, each letter counts as a word. So does each punctuation mark.
# Unlike `re`, `regex` keeps the vowel signs of scripts such as Hindi inside their words.
_WORD = regex.compile(rf"[^\W{UNSPACED}]+|\S")
_NUMBER = re.compile(r"\d+")
_FEW_WANTED_CHARACTERS = 2000
_MOST_COPIES = 3  # a text with more is spam or boilerplate, and counts once


class Selection(NamedTuple):
    read: int
    kept: int


def select(
    paths: list[Path], like: Path, options: Selecting, out: Path, reading: Reading, watcher: Watcher
) -> Selection:
    if out == STDIN:
        raise InputError("select cannot write to standard output. Give --out a file.")
    require_safe_output(out, expand([*paths, like]))
    files = dict.fromkeys(chosen_files([*paths, like], reading, watcher.note))
    wanted = [file for file in expand([like]) if file in files]
    # The wanted text would be the best match for itself, and is often kept beside the pool.
    resolved = {file.resolve() for file in wanted}
    pool = [file for file in files if file.resolve() not in resolved]
    if not pool:
        raise InputError("The pool is the text of --like itself. Name other text to choose from.")
    watcher.note(f"The wanted text: {some_of(wanted)}. The pool: {some_of(pool)}.")

    with _rereadable(pool) as pool, _rereadable(wanted) as wanted:
        first = _first_of_one_format(pool, reading)
        require_fitting_name(out, first)
        wanted_texts = _wanted_texts(wanted, options, reading, first.kind, watcher)
        judge = Judge(
            wanted_texts, _texts(_read_pool(pool, reading, watcher.note), "Counting", watcher)
        )
        scores, hashes = array("d"), array("q")
        for text in _texts(_read_pool(pool, reading), "Scoring", watcher):
            scores.append(judge.score(text))
            hashes.append(_text_hash(text))
        if not scores:
            raise InputError("The pool has no text to select from.")
        if first.kind.startswith("JSON") and len(scores) == 1:
            raise InputError(f"The pool is one record, which is never cut. {JSON_LINES_ADVICE}")
        is_kept = _best(np.array(scores), np.array(hashes), options, watcher)
        verdicts = iter(is_kept)
        with copying(first, out, reading) as write:
            for block in _read_pool(pool, reading):
                with_text = [place for place, text in enumerate(block.texts) if text.strip()]
                write(block, {place: {} for place in with_text if next(verdicts)})
    return Selection(read=len(is_kept), kept=int(is_kept.sum()))


class Judge:
    """How much likelier a text's words are in the wanted text than in the pool.

    The wanted text's counts alone would favour whatever is common, such as small words.
    """

    def __init__(self, wanted_texts: Iterable[str], pool_texts: Iterable[str]) -> None:
        wanted = Counter(word for words, _ in map(_words, wanted_texts) for word in words)
        pool: Counter[str] = Counter()  # only of the wanted words, so it cannot grow with the pool
        pool_total = 0
        for words, _ in map(_words, pool_texts):
            pool.update(filter(wanted.__contains__, words))
            pool_total += len(words)
        scale = pool_total / max(1, wanted.total())
        self._gains = {}
        for word, count in pool.items():
            ratio = scale * wanted[word] / count
            self._gains[word] = math.log(_WANTED_SHARE * ratio + 1 - _WANTED_SHARE)

    def score(self, text: str) -> float:
        """Higher is more like the wanted text. One that repeats itself gains less."""
        words, count = _words(text)
        score = sum(map(self._gains.get, words, itertools.repeat(math.log(1 - _WANTED_SHARE))))
        return score * len(words) / count if score > 0 else score


def _words(text: str) -> tuple[list[str], int]:
    """Those that are new in their line, and the count of all. Saying it again is no evidence."""
    lines = [_WORD.findall(line) for line in text.lower().split("\n")]
    return [word for words in lines for word in dict.fromkeys(words)], sum(map(len, lines))


def _text_hash(text: str) -> int:
    """Copies have the same one, also in another letter case or spacing, or with other numbers."""
    without_numbers = _NUMBER.sub("0", text)
    if len(without_numbers) - without_numbers.count("0") > len(text) / 2:  # or they are the text
        text = without_numbers
    plain = " ".join(text.casefold().split()).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(plain, digest_size=8).digest()) >> 1


def _wanted_texts(
    like: list[Path], options: Selecting, of_pool: Reading, pool_kind: str, watcher: Watcher
) -> Iterator[str]:
    """--like has flags of its own. Without them, the pool's field and pattern apply if they fit."""
    if not options.like_encoding:
        for file in like:
            _require_one_reading(file, of_pool.encoding)
    reading = RecalledReading(
        encoding=options.like_encoding or of_pool.encoding,
        encoding_errors=of_pool.encoding_errors,
        field=options.like_field,
        extract=options.like_extract,
        usual_field=of_pool.field or "text",
        usual_extract=of_pool.extract,
        owner="pool",
    )
    characters = 0
    try:
        kind = open_file(like[0], reading, usual_field=of_pool.field).kind
        if of_pool.field and pool_kind == kind == PLAIN:
            warn("--field has no effect: the files are plain text, not JSON or a table.")
        for block in read_items(like, reading, watcher.note):
            characters += sum(map(len, block.texts))
            yield from block.texts
    except InputError as error:
        message = re.sub(r"--(encoding|field|extract)(?!-)", r"--like-\1", str(error))
        raise InputError(message) from error
    if not characters:
        raise InputError("The text of --like is empty or blank. Give a file with text.")
    if characters < _FEW_WANTED_CHARACTERS:
        warn("The text of --like is very short, so the choice is rough. A few pages do far better.")


def _require_one_reading(file: Path, encoding: str) -> None:
    """Any bytes are valid in an encoding such as Latin-1, so a mistake would go unnoticed."""
    try:
        as_utf8 = next(decoded_blocks(file, Reading()), "")
    except InputError:
        return
    if as_utf8.encode().decode(encoding, "replace").lstrip("\ufeff") != as_utf8.lstrip("\ufeff"):
        raise InputError(
            f"The pool is {encoding}, but {file} may be UTF-8. Say which it is: --like-encoding "
            f"utf-8, or --like-encoding {encoding}."
        )


def _texts(blocks: Iterable[Block], stage: str, watcher: Watcher) -> Iterator[str]:
    """A line or a record without any text is never counted or kept."""
    counted = watcher.counting(stage, (block.texts for block in blocks))
    return filter(str.strip, itertools.chain.from_iterable(counted))


def _best(scores: Floats, hashes: Ids, options: Selecting, watcher: Watcher) -> Mask:
    _, firsts, which, copies = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_spare_copy = copies[which] > _MOST_COPIES
    is_spare_copy[firsts] = False
    scores[is_spare_copy] = -np.inf
    if is_spare_copy.any():
        watcher.note(f"{is_spare_copy.sum():,} of the texts rank last, because they are copies.")

    count = options.count_among(len(scores))
    if count > len(scores):
        warn(f"--keep asks for {count:,}, and the pool has only {len(scores):,}, so all are kept.")
    is_kept = np.zeros(len(scores), bool)
    is_kept[np.argsort(-scores, kind="stable")[:count]] = True
    return is_kept


@contextlib.contextmanager
def _rereadable(files: list[Path]) -> Iterator[list[Path]]:
    """A pipe can be read only once, so it is copied."""
    with tempfile.TemporaryDirectory() as folder:
        kept = []
        for file in files:
            if not is_pipe(file):
                kept.append(file)
                continue
            own_folder = tempfile.mkdtemp(dir=folder)  # two pipes may have one name
            kept.append(Path(own_folder, Path(display_name(file)).name))
            source = contextlib.nullcontext(sys.stdin.buffer) if file == STDIN else file.open("rb")
            with source as pipe, kept[-1].open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        yield kept


def _read_pool(files: list[Path], reading: Reading, note: Note = None) -> Iterator[Block]:
    """A table with a column 'text' is known under any name, or its rows would be cut apart."""
    whole = RecalledReading.of_reading(reading, usual_field="text", owner="", keeps_records=True)
    return read_items(files, whole, note)


def _first_of_one_format(pool: list[Path], reading: Reading) -> OpenedFile:
    files = (open_file(file, reading, usual_field="text", is_careful=True) for file in pool)
    filled = (opened for opened in files if not opened.is_blank)
    first = next(filled, None)
    if not first:
        raise InputError("The pool has no text to select from.")
    for opened in filled:
        require_one_format(first, opened)
    return first
