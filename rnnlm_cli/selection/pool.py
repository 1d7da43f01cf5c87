"""Reading the lines or records of a pool, and writing the chosen ones as they came."""

import itertools
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.text.items import Extractor, Note
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import OPENERS, bare_suffix, display_name, lines_of
from rnnlm_cli.text.records.fields import FieldReader
from rnnlm_cli.text.records.formats import ENDINGS, PLAIN, SUFFIXES, OpenedFile, open_file

_NEVER_WRITTEN = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".zst")


class Item(NamedTuple):
    """A line of plain text, or a whole record. Those without any text are never items."""

    text: str
    source: str  # as it is written in the file
    file: Path
    position: int  # among that file's lines or records, from 0


def _open(file: Path, reading: Reading) -> OpenedFile:
    """A table with a column 'text' is known under any name, or its rows would be cut apart."""
    return open_file(file, reading, usual_field="text")


def read_pool(files: list[Path], reading: Reading, note: Note = None) -> Iterator[Item]:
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


def require_one_format(pool: list[Path], out: Path, reading: Reading) -> OpenedFile:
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


def write_items(items: Iterator[Item], like: OpenedFile, out: Path, reading: Reading) -> None:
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
        for source, of_file in itertools.groupby(items, key=operator.attrgetter("file")):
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
