"""Writing lines and records as they were read, perhaps with more fields, to a file or a pipe."""

import contextlib
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import replacing
from rnnlm_cli.text.items import Block
from rnnlm_cli.text.readers import OPENERS, bare_suffix, display_name
from rnnlm_cli.text.records.fields import Record
from rnnlm_cli.text.records.formats import ENDINGS, PLAIN, SUFFIXES, OpenedFile
from rnnlm_cli.text.records.tables import defused

_NEVER_WRITTEN = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".zst")
Added = Mapping[str, Any]  # the new fields of one record


def require_one_format(first: OpenedFile, other: OpenedFile) -> None:
    if _format(first) != _format(other):
        raise InputError(
            f"{display_name(first.path)} is {_format(first)}, and {display_name(other.path)} is "
            f"{_format(other)}. One file cannot hold both, so take each on its own."
        )


def _format(opened: OpenedFile) -> str:
    if not opened.header:
        return opened.kind
    columns = ", ".join(cell.strip() for cell in opened.header.cells)
    return f"a table that has {opened.separator!r} between its cells and the columns {columns}"


def require_fitting_name(out: Path | None, like: OpenedFile) -> None:
    """Records are never converted. Any ending will do that promises no other format."""
    fitting = ENDINGS.get(like.kind, (".txt",))
    if like.kind == "Parquet":
        fits = out is not None and out.suffix.lower() in fitting
    else:
        ending = bare_suffix(out) if out else fitting[0]
        is_own = ending in (*fitting, bare_suffix(like.path))
        fits = is_own or ending not in (*SUFFIXES, *_NEVER_WRITTEN)
    if not (fits or like.is_blank):
        advice = " If its lines are records, give --field." if like.kind == PLAIN else ""
        raise InputError(
            f"{display_name(like.path)} is {like.kind}, and what is kept stays as it is. So --out "
            f"must end in {fitting[0]}.{advice}"
        )


Write = Callable[[Block, Mapping[int, Added]], None]


@contextlib.contextmanager
def copying(
    like: OpenedFile,
    out: Path | None,
    reading: Reading,
    new_fields: Mapping[str, type] = {},
    print_text: Callable[[str], None] = print,
) -> Iterator[Write]:
    """Yields a function that writes some records of a block, given by their places in it.

    Without `out`, the text goes to `print_text`. With it, the file appears only when it is whole.
    """
    require_fitting_name(out, like)
    if new_fields and like.kind == "FASTA":
        raise InputError("FASTA has no place for scores. Leave out --annotate.")
    with contextlib.ExitStack() as stack:
        copy: _TextCopy | _ParquetCopy
        if not out:
            copy = _TextCopy(like, new_fields, print_text, is_list=like.kind == "JSON")
        elif like.kind == "Parquet":
            partial = stack.enter_context(replacing(out))
            copy = stack.enter_context(contextlib.closing(_ParquetCopy(partial, new_fields)))
        else:
            opener = OPENERS.get(out.suffix.lower(), open)
            as_read = {"encoding": reading.encoding, "errors": reading.encoding_errors}
            partial = stack.enter_context(replacing(out))
            file = stack.enter_context(opener(partial, "wt", newline="", **as_read))
            is_list = like.kind == "JSON" and bare_suffix(out) == ".json"
            copy = _TextCopy(like, new_fields, file.write, is_list)

        def write(block: Block, chosen: Mapping[int, Added]) -> None:
            require_one_format(like, block.opened)
            for record in block.records if new_fields else ():
                _require_new(new_fields, record.fields, record.place)
            copy.write(block, chosen)

        yield write
        if isinstance(copy, _TextCopy):
            copy.finish()


def _require_new(new_fields: Mapping[str, type], old_fields: Any, place: str) -> None:
    for name in new_fields:
        if name in old_fields:
            raise InputError(
                f"{place} already has the field '{name}'. To give the new ones other names, add "
                "--prefix lm_."
            )


class _TextCopy:
    def __init__(
        self,
        like: OpenedFile,
        new_fields: Mapping[str, type],
        write: Callable[[str], object],
        is_list: bool,
    ) -> None:
        self._like, self._write, self._is_list = like, write, is_list
        self._is_begun = False
        self._header = like.header.source if like.header else ""
        if like.header and new_fields:
            header = Record("", {}, self._header, len(like.header.cells))
            self._header = self._row(header, {name: name for name in new_fields})

    def write(self, block: Block, chosen: Mapping[int, Added]) -> None:
        texts = [self._header] if self._header else []
        self._header = ""
        texts += [self._text(block.records[place], added) for place, added in chosen.items()]
        for index, text in enumerate(texts):
            if self._is_list:
                texts[index] = (",\n" if self._is_begun else "[\n") + text
            elif self._is_begun:
                texts[index] = text.removeprefix("\ufeff")  # the byte-order mark of a later file
            self._is_begun = True
        self._write("".join(texts))

    def finish(self) -> None:
        if self._is_list:
            self._write("\n]\n" if self._is_begun else "[]\n")

    def _text(self, record: Record, added: Added) -> str:
        if self._like.header:
            return self._row(record, added) if added else record.source
        source = record.source
        if self._like.kind == "JSON":
            if not source.startswith("{") and (added or not self._is_list):
                source = f'{{"text": {source}}}'
            if not self._is_list:  # JSON has no line break inside a string
                source = re.sub(r"[\r\n]\s*", " ", source) + "\n"
        if not added:
            return source
        opening, brace, rest = source.rpartition("}")
        fields = opening.rstrip()
        new = json.dumps(
            {name: _finite(value) for name, value in added.items()}, ensure_ascii=False
        )
        comma = ", " if record.fields else ""
        return fields + comma + new[1:-1] + opening[len(fields) :] + brace + rest

    def _row(self, record: Record, added: Added) -> str:
        """The new cells stand under their headings, however many cells the row has."""
        assert self._like.header
        separator, width = self._like.separator, len(self._like.header.cells)
        row = record.source.rstrip("\r\n")
        line_end = record.source[len(row) :]
        if record.cells > width == 1:  # the separators are a part of its text
            row = self._cells(record.fields.values())
        elif record.cells > width:  # those are empty
            row = row.rsplit(separator, record.cells - width)[0]
        new = (defused(value) if isinstance(value, str) else value for value in added.values())
        return row + separator * max(1, 1 + width - record.cells) + self._cells(new) + line_end

    def _cells(self, values: Any) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self._like.separator).writerow(values)
        return text.getvalue().removesuffix("\r\n")


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _ParquetCopy:
    """The rows are copied from their files, since the reader converts only some columns."""

    def __init__(self, path: Path, new_fields: Mapping[str, type]) -> None:
        self._path, self._new_fields = path, new_fields
        self._writer: Any = None
        self._file = -1

    def write(self, block: Block, chosen: Mapping[int, Added]) -> None:
        import pyarrow
        from pyarrow import parquet

        source = block.opened.path
        if block.file != self._file:
            file = parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
            _require_new(self._new_fields, file.schema_arrow.names, str(source))
            self._file, self._batches = block.file, file.iter_batches(1024)
            self._rows = file.schema_arrow.empty_table()  # those that are read and not yet used
            self._first_number = block.before + 1
        count = block.numbers[-1] + 1 - self._first_number if block.numbers else 0
        while len(self._rows) < count:
            self._rows = pyarrow.concat_tables([self._rows, pyarrow.table(next(self._batches))])
        places = [block.numbers[place] - self._first_number for place in chosen]
        table = self._rows.take(pyarrow.array(places, pyarrow.int64()))
        self._rows, self._first_number = self._rows[count:], self._first_number + count

        types = {float: pyarrow.float64(), int: pyarrow.int64(), str: pyarrow.string()}
        for name, kind in self._new_fields.items():
            values = [added[name] for added in chosen.values()]
            table = table.append_column(name, pyarrow.array(values, types[kind]))
        self._writer = self._writer or parquet.ParquetWriter(self._path, table.schema)
        if not table.schema.equals(self._writer.schema):
            raise InputError(f"{source} has other columns than the first table.")
        if len(table):
            self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
