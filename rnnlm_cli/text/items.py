"""The normalised lines or records of some files, as the reading flags choose them."""

import codecs
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.settings.training import Reading, Settings
from rnnlm_cli.text.clutter import warn_of_clutter
from rnnlm_cli.text.extract import Extractor, profile
from rnnlm_cli.text.labels import LabelField
from rnnlm_cli.text.normalise import encoded_twice, normalised_lines
from rnnlm_cli.text.readers import STDIN, display_name
from rnnlm_cli.text.records.fields import HEAD_RECORDS, FieldReader, has_field
from rnnlm_cli.text.records.formats import open_file

Note = Callable[[str], None] | None  # None for text that was read before, or is rnnlm's own
_EXAMINED_LINES = 1000  # for ids, time stamps and other clutter
_MOST_EXAMINED_PARTS = 20


class Block(NamedTuple):
    """Some lines of a plain file, or the texts of some records."""

    texts: list[str]
    are_records: bool
    numbers: Sequence[int]  # from 1, over all the files, counting those that were left out
    file: int  # the file's index among those that are read
    before: int = 0  # how many of the numbers belong to earlier files


class Recalled(NamedTuple):
    """The `--field` and `--extract` that a run was trained with. Each is used where it fits."""

    field: str = ""
    extract: str = ""
    extract_profile: Sequence[float] = ()  # of its training text


@dataclass(frozen=True, kw_only=True)
class RecalledReading(Reading):
    recalled: Recalled

    def __post_init__(self) -> None:
        """The flags were checked as a `Reading`."""

    @classmethod
    def of(cls, reading: Reading, recalled: Recalled) -> Self:
        return cls(**vars(reading), recalled=recalled)


def read_items(
    files: Sequence[Path], reading: Reading, note: Note = None, label: LabelField | None = None
) -> Iterator[Block]:
    """The texts of the files, empty ones too. What was left out is reported at the end."""
    recalled = reading.recalled if isinstance(reading, RecalledReading) else Recalled()
    some_file_has_it = len(files) > 1 and _any_has_field(files, reading, recalled.field)
    fields = FieldReader(reading.field, label, note, recalled.field, some_file_has_it)
    extractor = Extractor(reading.extract or recalled.extract)
    extracted_any = False
    heads: list[list[str]] = [[]]  # the first lines of a file, or of some short files together
    garbled: dict[str, str] = {}  # an example from each file that was encoded twice
    next_number = 1
    for index, path in enumerate(files):
        are_records, blocks = _texts_of_file(path, reading, fields, label, recalled.field)
        extracts = bool(reading.extract)
        if recalled.extract:
            first_block = next(blocks, [])
            blocks = itertools.chain([first_block], blocks)
            extracts = _fits(recalled, first_block, path, note)
        extracted_any |= extracts
        examined = 0
        if len(heads[-1]) >= _EXAMINED_LINES / 10 and len(heads) < _MOST_EXAMINED_PARTS:
            heads.append([])
        for texts in blocks:
            if extracts:
                texts = [None if text is None else extractor.keep(text) for text in texts]
            kept, numbers = _kept_and_numbered(texts, next_number)
            next_number += len(texts)
            lines = (line for text in kept for line in text.split("\n"))
            heads[-1] += itertools.islice(lines, _EXAMINED_LINES - len(heads[-1]))
            if note and examined < _EXAMINED_LINES:
                example = encoded_twice(kept[:_EXAMINED_LINES])
                examined += len(kept)
                if example:
                    garbled.setdefault(display_name(path), example)
            if kept:
                yield Block(kept, are_records, numbers, index)
    fields.require_field()
    if note:
        fields.report()
        if extracted_any:
            note(extractor.report())
        for head in heads:
            if warn_of_clutter(head, extracted_any):
                break
        if garbled:
            _warn_of_garbled(garbled, reading.encoding)


def _any_has_field(files: Sequence[Path], reading: Reading, field: str) -> bool:
    if not field:
        return False
    for path in files:
        if path != STDIN and path.is_file():  # a pipe cannot be read twice
            records = open_file(path, reading, "", field).records or iter(())
            head = [record.fields for record in itertools.islice(records, HEAD_RECORDS)]
            if has_field(field, head):
                return True
    return False


def _warn_of_garbled(examples: dict[str, str], encoding: str) -> None:
    advice = "Repair each text with `ftfy.fix_encoding`, from the Python package ftfy."
    if not codecs.lookup(encoding).name.startswith("utf"):
        advice = "If the file is UTF-8, leave out --encoding. If not: " + advice
    example = next(iter(examples.values()))
    warn(
        f"The text of {some_of(list(examples))} seems to have been encoded twice, as in "
        f"{example!r}, so the model sees the wrong letters. {advice}"
    )


def extract_profile(path: Path, settings: Settings) -> tuple[float, float]:
    """Of the start of a training text, for `_fits`. A pipe cannot be read again."""
    if settings.extract and path.is_file():
        whole = dataclasses.replace(settings, extract="")
        for block in read_items([path], whole, label=LabelField.to_train(settings.label)):
            return profile(settings.extract, block.texts)
    return 1.0, 1.0


def _fits(recalled: Recalled, texts: Sequence[str | None], path: Path, note: Note) -> bool:
    """Whether the run's --extract does to these texts about what it did to the training text."""
    found = profile(recalled.extract, [text for text in texts if text])
    pairs = zip(found, recalled.extract_profile, strict=True)
    is_alike = found[0] > 0 and all(share >= trained / 2 for share, trained in pairs)
    if (path.parent / "run.json").exists():  # a run's held-out text is extracted already
        return False
    if note and is_alike:
        note(f'Using the run\'s own --extract on {display_name(path)}. --extract "" turns it off.')
    elif note:
        note(f"The run's own --extract does not fit {display_name(path)}, so it is not used.")
    return is_alike


def _texts_of_file(
    path: Path, reading: Reading, fields: FieldReader, label: LabelField | None, usual_field: str
) -> tuple[bool, Iterator[Sequence[str | None]]]:
    """Whether they are records, and the texts, with None for a record that is left out."""
    name = display_name(path)
    if label and label.overruled:
        label = None
    opened = open_file(path, reading, label.path if label else "", usual_field)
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
