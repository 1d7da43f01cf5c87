"""The whole job: sample the pool, learn two models, score every item, and write the best."""

import contextlib
import itertools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.selection.judge import SPAM, Judge, sample_lines, text_hash
from rnnlm_cli.selection.pool import Item, read_pool, require_one_format, write_items
from rnnlm_cli.settings.inference import Selecting
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.items import RecalledReading, read_items
from rnnlm_cli.text.readers import JSON_LINES_ADVICE, STDIN, decoded_blocks, display_name
from rnnlm_cli.text.records.formats import PLAIN, open_file

_MOST_WANTED_CHARACTERS = 4_000_000
_FEW_WANTED_CHARACTERS = 2000
_BLOCK_CHARACTERS = 200_000
_MOST_COPIES = 3  # a text with more is spam or boilerplate, and counts once


class Selection(NamedTuple):
    read: int
    kept: int


def select(
    pool: list[Path],
    like: list[Path],
    options: Selecting,
    out: Path,
    reading: Reading,
    watcher: Watcher,
) -> Selection:
    with _rereadable(pool) as pool, _rereadable(like) as like:
        first_file = require_one_format(pool, out, reading)
        wanted_lines = _wanted_lines(like, options, reading, first_file.kind, watcher)
        # A sample of the same size, so that neither model is the better one by more text alone.
        texts = _texts(read_pool(pool, reading, watcher.note), "Sampling", watcher)
        wanted_characters = max(_FEW_WANTED_CHARACTERS, sum(map(len, wanted_lines)))
        pool_lines = sample_lines(itertools.chain.from_iterable(texts), wanted_characters)
        if not pool_lines:
            raise InputError("The pool has no text to select from.")
        judge = Judge(wanted_lines, pool_lines)

        scores = []
        hashes = []
        for block in _texts(read_pool(pool, reading), "Scoring", watcher):
            scores.append(judge.scores(block))
            hashes.append(np.array([text_hash(text) for text in block], np.int64))
        if first_file.kind.startswith("JSON") and sum(map(len, scores)) == 1:
            raise InputError(f"The pool is one record, which is never cut. {JSON_LINES_ADVICE}")
        is_kept = _best(np.concatenate(scores), np.concatenate(hashes), options, watcher)
        write_items(itertools.compress(read_pool(pool, reading), is_kept), first_file, out, reading)
    return Selection(read=len(is_kept), kept=int(is_kept.sum()))


def _wanted_lines(
    like: list[Path], options: Selecting, of_pool: Reading, pool_kind: str, watcher: Watcher
) -> list[str]:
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
    texts = (text for block in read_items(like, reading, watcher.note) for text in block.texts)
    try:
        kind = open_file(like[0], reading, usual_field=of_pool.field).kind
        if of_pool.field and pool_kind == kind == PLAIN:
            warn("--field has no effect: the files are plain text, not JSON or a table.")
        lines = sample_lines(texts, _MOST_WANTED_CHARACTERS)
    except InputError as error:
        message = re.sub(r"--(encoding|field|extract)(?!-)", r"--like-\1", str(error))
        raise InputError(message) from error
    if not lines:
        raise InputError("The text of --like is empty or blank. Give a file with text.")
    if sum(map(len, lines)) < _FEW_WANTED_CHARACTERS:
        warn("The text of --like is very short, so the choice is rough. A few pages do far better.")
    return lines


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


def _texts(items: Iterable[Item], stage: str, watcher: Watcher) -> Iterator[list[str]]:
    blocks = in_groups((item.text for item in items), len, _BLOCK_CHARACTERS)
    return watcher.counting(stage, blocks)


def _best(scores: Floats, hashes: Ids, options: Selecting, watcher: Watcher) -> Mask:
    _, firsts, which, copies = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_spare_copy = copies[which] > _MOST_COPIES
    is_spare_copy[firsts] = False
    scores = scores + SPAM * is_spare_copy
    repeats = int((scores < SPAM / 2).sum())
    if repeats:
        watcher.note(
            f"{repeats:,} of the texts rank last, because they repeat themselves or are among "
            "many copies of one text."
        )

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
            if file != STDIN and file.is_file():
                kept.append(file)
                continue
            own_folder = tempfile.mkdtemp(dir=folder)  # two pipes may have one name
            kept.append(Path(own_folder, Path(display_name(file)).name))
            source = contextlib.nullcontext(sys.stdin.buffer) if file == STDIN else file.open("rb")
            with source as pipe, kept[-1].open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        yield kept
