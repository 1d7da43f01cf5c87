"""The lines or records of some files, each with its text and its place."""

import itertools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.extract import Extractor
from rnnlm_cli.text.items import Note
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import bare_suffix, display_name
from rnnlm_cli.text.records.fields import FieldReader, Record
from rnnlm_cli.text.records.formats import SUFFIXES, OpenedFile, open_file


class Item(NamedTuple):
    """A line of plain text, or a whole record. Those without any text are never items."""

    text: str
    file: Path
    kind: str  # of the file
    record: Record  # a plain line has no fields


def open_pool_file(file: Path, reading: Reading) -> OpenedFile:
    """Records are known by their start where the name does not tell, or they would be cut apart."""
    is_named_well = bare_suffix(file) in SUFFIXES
    return open_file(file, reading, "", usual_field="" if is_named_well else "text")


def read_pool(files: list[Path], reading: Reading, note: Note = None) -> Iterator[Item]:
    fields = FieldReader(reading.field, None, note)
    extractor = Extractor(reading.extract)
    for file in files:
        opened = open_pool_file(file, reading)
        if opened.records is None:
            texts = _plain_lines(opened.text)
        else:
            texts = fields.texts_with_records(opened.records, display_name(file))
        # A path such as messages[].text gives a record several texts.
        for record, pairs in itertools.groupby(texts, key=operator.itemgetter(0)):
            parts = [text for _, text in pairs if text]
            if reading.extract:
                parts = list(filter(None, map(extractor.keep, parts)))
            if parts:
                yield Item("\n".join(parts), file, opened.kind, record)
    fields.require_field()
    if note:
        fields.report()
        if reading.extract:
            note(extractor.report())


def _plain_lines(blocks: Iterator[str]) -> Iterator[tuple[Record, str | None]]:
    lines = (line for block in blocks for line in normalised_lines(block)[:-1])
    for number, line in enumerate(lines, 1):
        yield Record(f"line {number}", {}, range(number, number + 1)), line
