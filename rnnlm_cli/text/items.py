"""The normalised lines or records of some files, as the reading flags choose them."""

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
_EXAMINED_LINES = 1000


class Block(NamedTuple):
    """Some lines of a plain file, or the texts of some records."""

    texts: list[str]
    are_records: bool
    numbers: Sequence[int]  # from 1, over all the files, counting those that were left out
    file: int


def read_items(
    files: Sequence[Path], reading: Reading, note: Note = None, label: LabelField | None = None
) -> Iterator[Block]:
    """Empty texts too. What was left out is reported at the end."""
    fields, extractor = FieldReader(reading.field, label, note), Extractor(reading.extract)
    label = None if label and label.overruled else label
    done, examined = 0, list[str]()
    for index, path in enumerate(files):
        are_records, blocks = _texts(path, reading, fields, label)
        for texts in blocks:
            numbers: Sequence[int] = range(done + 1, (done := done + len(texts)) + 1)
            if reading.extract:
                texts = [text if text is None else extractor.keep(text) for text in texts]
            if None in texts:
                numbers = [n for n, text in zip(numbers, texts, strict=True) if text is not None]
                texts = [text for text in texts if text is not None]
            for text in texts[: _EXAMINED_LINES - len(examined)]:
                examined += text.split("\n")[: _EXAMINED_LINES - len(examined)]  # type: ignore[union-attr]
            if texts:
                yield Block(texts, are_records, numbers, index)  # type: ignore[arg-type]
    if note:
        fields.report()
        if reading.extract:
            note(extractor.report())
        warn_of_clutter(examined, bool(reading.extract))


def _texts(
    path: Path, reading: Reading, fields: FieldReader, label: LabelField | None
) -> tuple[bool, Iterator[list[str | None]]]:
    """Whether they are records, and the texts, with None for a record that is left out."""
    name, opened = display_name(path), open_file(path, reading, label.path if label else "")
    if opened.records is not None:
        return True, fields.texts(opened.records, name)
    if label and not opened.is_blank:
        raise InputError(f"{name} is plain text, so it has no labels. {label.remedy}")
    if reading.field and not opened.is_blank:
        warn(f"--field has no effect on {name}: it is plain text, not JSON or a table.")
    return False, (normalised_lines(block)[:-1] for block in opened.text)  # type: ignore[misc]


def as_chunks(blocks: Iterable[Block], apart: bool) -> Iterator[tuple[Block, list[str]]]:
    """Each block as lines with their ends: one piece, or one for each record.

    A blank line follows each record if `apart` is set, or once the records prove to span lines.
    """
    file, spaced = -1, apart
    for block in blocks:
        if not block.are_records:
            yield block, ["\n".join(block.texts) + "\n"]
            continue
        if block.file != file:
            file, spaced = block.file, apart or any("\n" in text for text in block.texts)
        chunks = []
        for text in block.texts:
            before = "\n" * (not spaced and (spaced := "\n" in text))
            chunks.append(f"{before}{text}\n" + "\n" * spaced)
        yield block, chunks
