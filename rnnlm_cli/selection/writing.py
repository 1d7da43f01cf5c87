"""Writing the chosen items as the pool has them."""

import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnlm_cli.arrays import Mask
from rnnlm_cli.errors import InputError
from rnnlm_cli.selection.pool import Item, open_pool_file
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.text.readers import OPENERS, bare_suffix
from rnnlm_cli.text.records.formats import SUFFIXES, json_records_as_written

# The endings that suit each kind of file. Plain lines may have any that promises no other format.
_ENDINGS = {
    "JSON Lines": (".jsonl", ".ndjson", ".json"),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "CSV": (".csv",),
    "TSV": (".tsv",),
    "Parquet": (".parquet",),
}
_NEVER_WRITTEN = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".zst")


def require_one_format(pool: list[Path], out: Path, reading: Reading) -> str:
    """Items are never converted, so the pool and `out` must be of one kind, which is returned."""
    first_files: dict[str, Path] = {}
    columns = separator = None
    for file in pool:
        opened = open_pool_file(file, reading)
        if not opened.is_blank:
            first_files.setdefault(opened.kind, file)
        first = next(opened.records, None) if opened.records else None
        if first and opened.kind in ("CSV", "TSV"):
            columns = columns or list(first.fields)
            if list(first.fields) != columns:
                raise InputError(f"{file} has other columns than the pool's first table.")
            separator = separator or opened.separator
            if opened.separator != separator:
                raise InputError(
                    f"{file} has {opened.separator!r} between its cells, and the pool's first "
                    f"table has {separator!r}. Select from each on its own."
                )
    if len(first_files) > 1:
        kinds = ", and ".join(f"{file} is {kind}" for kind, file in first_files.items())
        raise InputError(f"{kinds}. One file cannot hold both, so select from each on its own.")

    if not first_files:
        raise InputError("The pool has no text to select from.")
    (kind,) = first_files
    ending = bare_suffix(out)
    fitting = _ENDINGS.get(kind, (".txt",))
    must_fit = ending in (*SUFFIXES, *_NEVER_WRITTEN) or kind == "Parquet"
    is_packed_parquet = kind == "Parquet" and out.suffix.lower() in OPENERS
    if must_fit and (ending not in fitting or is_packed_parquet):
        advice = " If its lines are records, give --field." if kind == "plain" else ""
        raise InputError(
            f"The pool is {'plain text' if kind == 'plain' else kind}, and what is kept stays as "
            f"it is. So --out must end in {fitting[0]}.{advice}"
        )
    return kind


def write_items(items: Iterator[Item], is_kept: Mask, out: Path, reading: Reading) -> None:
    first = next(items)
    judged = zip(itertools.chain([first], items), is_kept, strict=True)
    kept = (item for item, keeps in judged if keeps)
    with replacing(out) as partial:
        if first.kind == "Parquet":
            _write_parquet(kept, partial)
            return
        with _open(partial, "wt", out, reading) as file:
            if first.kind == "JSON":
                _write_json(_as_written(kept, reading), file, as_list=bare_suffix(out) == ".json")
                return
            heading = _in_spans(_lines(first.file, reading), [first.record.heading_lines])
            for number, line in enumerate(itertools.chain(heading, _as_written(kept, reading))):
                file.write(line.removeprefix("\ufeff") if number else line)  # a byte-order mark


def _open(path: Path, mode: str, named: Path, reading: Reading) -> IO[str]:
    """Line ends and invalid bytes pass through unchanged."""
    opener = OPENERS.get(named.suffix.lower(), open)
    return opener(path, mode, encoding=reading.encoding, errors="surrogateescape", newline="")


def _as_written(items: Iterable[Item], reading: Reading) -> Iterator[str]:
    """Their lines, or their JSON values. The items of a file come in order."""
    for (source, kind), of_file in itertools.groupby(items, operator.attrgetter("file", "kind")):
        pieces = (json_records_as_written if kind == "JSON" else _lines)(source, reading)
        yield from _in_spans(pieces, (item.record.lines for item in of_file))


def _in_spans(pieces: Iterator[str], spans: Iterable[range]) -> Iterator[str]:
    """The spans count from 1, and come in order."""
    passed = 0
    for span in filter(None, spans):
        yield from itertools.islice(pieces, span.start - 1 - passed, span.stop - 1 - passed)
        passed = span.stop - 1


def _lines(source: Path, reading: Reading) -> Iterator[str]:
    with _open(source, "rt", source, reading) as file:
        for line in file:
            yield line if line.endswith(("\n", "\r")) else line + "\n"


def _write_json(values: Iterator[str], file: IO[str], as_list: bool) -> None:
    if as_list:
        file.write("[\n" + ",\n".join(values) + "\n]\n")
        return
    for value in values:
        line = re.sub(r"\n\s*", " ", value)  # JSON has no line break inside a string
        file.write((line if line.startswith("{") else f'{{"text": {line}}}') + "\n")


def _write_parquet(items: Iterator[Item], path: Path) -> None:
    from pyarrow import parquet

    writer: Any = None
    try:
        for source, of_file in itertools.groupby(items, key=operator.attrgetter("file")):
            rows = np.fromiter((item.record.lines.start - 1 for item in of_file), np.int64)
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
