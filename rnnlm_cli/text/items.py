"""The normalised lines or records of some files, as the reading flags choose them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.extract import Extractor, warn_of_clutter
from rnnlm_cli.text.labels import LabelField
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import display_name
from rnnlm_cli.text.records.fields import FieldReader
from rnnlm_cli.text.records.formats import open_file

Note = Callable[[str], None] | None  # None for text that was read before, or is rnnlm's own
_EXAMINED_LINES = 1000  # for ids, time stamps and other clutter


class Block(NamedTuple):
    """Some lines of a plain file, or the texts of some records."""

    texts: list[str]
    are_records: bool
    numbers: Sequence[int]  # from 1, over all the files, counting those that were left out
    file: int  # the file's index among those that are read


def read_items(
    files: Sequence[Path], reading: Reading, note: Note = None, label: LabelField | None = None
) -> Iterator[Block]:
    """The texts of the files, empty ones too. What was left out is reported at the end."""
    fields = FieldReader(reading.field, label, note)
    extractor = Extractor(reading.extract)
    first_lines: list[str] = []
    next_number = 1
    for index, path in enumerate(files):
        are_records, blocks = _texts_of_file(path, reading, fields, label)
        for texts in blocks:
            if reading.extract:
                texts = [None if text is None else extractor.keep(text) for text in texts]
            kept, numbers = _kept_and_numbered(texts, next_number)
            next_number += len(texts)
            lines = (line for text in kept for line in text.split("\n"))
            first_lines += itertools.islice(lines, _EXAMINED_LINES - len(first_lines))
            if kept:
                yield Block(kept, are_records, numbers, index)
    if note:
        fields.report()
        if reading.extract:
            note(extractor.report())
        warn_of_clutter(first_lines, bool(reading.extract))


def _texts_of_file(
    path: Path, reading: Reading, fields: FieldReader, label: LabelField | None
) -> tuple[bool, Iterator[Sequence[str | None]]]:
    """Whether they are records, and the texts, with None for a record that is left out."""
    name = display_name(path)
    if label and label.overruled:
        label = None
    opened = open_file(path, reading, label.path if label else "")
    if opened.records is not None:
        return True, fields.texts(opened.records, name)
    if label and not opened.is_blank:
        raise InputError(f"{name} is plain text, so it has no labels. {label.remedy}")
    if reading.field and not opened.is_blank:
        warn(f"--field has no effect on {name}: it is plain text, not JSON or a table.")
    return False, (normalised_lines(block)[:-1] for block in opened.text)


def _kept_and_numbered(
    texts: Sequence[str | None], first_number: int
) -> tuple[list[str], Sequence[int]]:
    kept = [text for text in texts if text is not None]
    if len(kept) == len(texts):  # the usual case, which needs no list of numbers
        return kept, range(first_number, first_number + len(texts))
    return kept, [number for number, text in enumerate(texts, first_number) if text is not None]


def as_chunks(blocks: Iterable[Block], apart: bool) -> Iterator[tuple[Block, list[str]]]:
    """Each block as lines with their ends: one piece, or one for each record.

    A blank line follows each record if `apart` is set, or once the records prove to span lines.
    """
    current_file = None
    spaced = apart
    for block in blocks:
        if not block.are_records:
            yield block, ["\n".join(block.texts) + "\n"]
            continue
        if block.file != current_file:
            current_file = block.file
            spaced = apart or any("\n" in text for text in block.texts)
        chunks = []
        for text in block.texts:
            if spaced:
                chunks.append(f"{text}\n\n")
            elif "\n" in text:  # the record before this one still needs its blank line
                chunks.append(f"\n{text}\n\n")
                spaced = True
            else:
                chunks.append(f"{text}\n")
        yield block, chunks
