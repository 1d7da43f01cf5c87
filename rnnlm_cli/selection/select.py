"""The whole job: sample the pool, learn two models, score every item, and write the best.

The lines or records that are kept are written exactly as they came.
"""

import contextlib
import itertools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.selection.judge import SPAM, Judge, sample_lines, text_hash
from rnnlm_cli.settings.inference import Selecting
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import (
    JSON_LINES_ADVICE,
    OPENERS,
    STDIN,
    bare_suffix,
    chosen_files,
    decoded_blocks,
    display_name,
    expand,
    lines_of,
)
from rnnlm_cli.text.records.fields import FieldReader
from rnnlm_cli.text.records.formats import ENDINGS, PLAIN, SUFFIXES, OpenedFile, open_file
from rnnlm_cli.text.sequences import Extractor, Note, RecalledReading, read_items

_MOST_WANTED_CHARACTERS = 4_000_000
_FEW_WANTED_CHARACTERS = 2000
_BLOCK_CHARACTERS = 200_000
_MOST_COPIES = 3  # a text with more is spam or boilerplate, and counts once

_NEVER_WRITTEN = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".zst")


class Item(NamedTuple):
    """A line of plain text, or a whole record. Those without any text are never items."""

    text: str
    source: str  # as it is written in the file
    file: Path
    position: int  # among that file's lines or records, from 0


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
        first_file = _require_one_format(pool, out, reading)
        wanted_lines = _wanted_lines(wanted, options, reading, first_file.kind, watcher)
        # A sample of the same size, so that neither model is the better one by more text alone.
        texts = _texts(_read_pool(pool, reading, watcher.note), "Sampling", watcher)
        wanted_characters = max(_FEW_WANTED_CHARACTERS, sum(map(len, wanted_lines)))
        pool_lines = sample_lines(itertools.chain.from_iterable(texts), wanted_characters)
        if not pool_lines:
            raise InputError("The pool has no text to select from.")
        judge = Judge(wanted_lines, pool_lines)

        scores = []
        hashes = []
        for block in _texts(_read_pool(pool, reading), "Scoring", watcher):
            scores.append(judge.scores(block))
            hashes.append(np.array([text_hash(text) for text in block], np.int64))
        if first_file.kind.startswith("JSON") and sum(map(len, scores)) == 1:
            raise InputError(f"The pool is one record, which is never cut. {JSON_LINES_ADVICE}")
        is_kept = _best(np.concatenate(scores), np.concatenate(hashes), options, watcher)
        _write_items(
            itertools.compress(_read_pool(pool, reading), is_kept), first_file, out, reading
        )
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


def _open(file: Path, reading: Reading) -> OpenedFile:
    """A table with a column 'text' is known under any name, or its rows would be cut apart."""
    return open_file(file, reading, usual_field="text")


def _read_pool(files: list[Path], reading: Reading, note: Note = None) -> Iterator[Item]:
    fields = FieldReader(reading.field, None, note)
    extractor = Extractor(reading.extract)
    found: Iterator[tuple[str, list[str | None]]]
    for file in files:
        opened = _open(file, reading)
        if opened.kind == PLAIN:
            found = ((line, [normalise(line)]) for line in lines_of(opened.text))
        else:  # a path such as messages[].text gives a record several texts
            records = fields.read(opened.records, display_name(file))
            found = ((record.source, texts) for record, texts in records)
        for position, (source, texts) in enumerate(found):
            parts = list(filter(None, texts))
            if reading.extract:
                parts = list(filter(None, map(extractor.keep, parts)))
            if parts:
                yield Item("\n".join(parts), source, file, position)
    fields.finish()
    if note and reading.extract:
        note(extractor.report())


def _require_one_format(pool: list[Path], out: Path, reading: Reading) -> OpenedFile:
    """Items are never converted, so the pool and `out` must be like the first file, as returned."""
    files = ((file, _open(file, reading)) for file in pool)
    filled = ((file, opened) for file, opened in files if not opened.is_blank)
    found = next(filled, None)
    if not found:
        raise InputError("The pool has no text to select from.")
    first_file, first = found
    for file, opened in filled:
        if _format(opened) != _format(first):
            raise InputError(
                f"{first_file} is {_format(first)}, and {file} is {_format(opened)}. One file "
                "cannot hold both, so select from each on its own."
            )
    ending = bare_suffix(out)
    fitting = ENDINGS.get(first.kind, (".txt",))
    if first.kind == "Parquet":
        fits = out.suffix.lower() in fitting
    else:  # any ending will do that promises no other format
        is_own = ending in (*fitting, bare_suffix(first_file))
        fits = is_own or ending not in (*SUFFIXES, *_NEVER_WRITTEN)
    if not fits:
        advice = " If its lines are records, give --field." if first.kind == PLAIN else ""
        raise InputError(
            f"The pool is {first.kind}, and what is kept stays as it is. So --out must end in "
            f"{fitting[0]}.{advice}"
        )
    return first


def _format(opened: OpenedFile) -> str:
    if not opened.header:
        return opened.kind
    columns = ", ".join(cell.strip() for cell in opened.header.cells)
    return f"a table that has {opened.separator!r} between its cells and the columns {columns}"


def _write_items(items: Iterator[Item], like: OpenedFile, out: Path, reading: Reading) -> None:
    """In the format of the file `like`, and with its header."""
    sources: Iterator[str] = (item.source for item in items)
    if like.header:
        sources = itertools.chain([like.header.source], sources)
    elif like.kind == "JSON" and bare_suffix(out) == ".json":
        sources = iter(["[\n" + ",\n".join(sources) + "\n]\n"])
    elif like.kind == "JSON":
        sources = map(_as_line, sources)
    with replacing(out) as partial:
        if like.kind == "Parquet":
            _write_parquet(items, partial)
            return
        opener = OPENERS.get(out.suffix.lower(), open)
        encoding, errors = reading.encoding, reading.encoding_errors
        with opener(partial, "wt", encoding=encoding, errors=errors, newline="") as file:
            file.write(next(sources))
            file.writelines(source.removeprefix("\ufeff") for source in sources)  # byte-order mark


def _as_line(value: str) -> str:
    line = re.sub(r"[\r\n]\s*", " ", value)  # JSON has no line break inside a string
    return (line if line.startswith("{") else f'{{"text": {line}}}') + "\n"


def _write_parquet(items: Iterator[Item], path: Path) -> None:
    """The rows are copied from their files, since the reader converts only some columns."""
    from pyarrow import parquet

    writer: Any = None
    try:
        for source, of_file in itertools.groupby(items, key=lambda item: item.file):
            rows = np.fromiter((item.position for item in of_file), np.int64)
            with parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
                writer = writer or parquet.ParquetWriter(path, file.schema_arrow)
                if not file.schema_arrow.equals(writer.schema):
                    raise InputError(f"{source} has other columns than the pool's first table.")
                first = 0
                for batch in file.iter_batches(4096):
                    start, stop = rows.searchsorted([first, first + len(batch)])
                    writer.write_batch(batch.take(rows[start:stop] - first))
                    first += len(batch)
    finally:
        if writer:
            writer.close()
