"""From files to normalised lines or records, as the reading flags choose."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.labels import LabelField, like
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import display_name, is_pipe, lines_of
from rnnlm_cli.text.records.fields import FieldReader, Record, has_field
from rnnlm_cli.text.records.formats import PLAIN, OpenedFile, open_file
from rnnlm_cli.text.records.tables import HEAD_LINES

Note = Callable[[str], None] | None  # None for text that was read before, or is rnnlm's own
# Some texts, with None for each that is left out. If records are kept, they come too.
_Found = tuple[Sequence[str | None], list[Record]]
_LEAST_FITTING_SHARE = 0.2  # of a file's lines. In subtitles, only every third line is text
_BLOCK_CHARACTERS = 1_000_000
_RECORD_COST = 5000  # in characters, so that a block has at most 200 records

_SHOWN_CHARACTERS = 120  # of an example in a message
_MERE_WORDS = re.compile(r"(?:[^\W\d_]|[ ,.;!?'‘’\"“”-])+")


class Block(NamedTuple):
    """Some lines of a plain file, or the texts of some records."""

    texts: list[str]
    numbers: Sequence[int]  # from 1, over all the files, counting those that were left out
    file: int  # the file's index among those that are read
    before: int  # how many of the numbers belong to earlier files
    opened: OpenedFile
    records: Sequence[Record] = ()  # if they are kept. A plain line is one too
    without_text: Collection[int] = ()  # the numbers of those records that lack the wanted text

    @property
    def are_records(self) -> bool:
        return self.opened.kind != PLAIN

    def part(self, some: slice) -> "Block":
        texts, numbers, records = self.texts[some], self.numbers[some], self.records[some]
        return self._replace(texts=texts, numbers=numbers, records=records)

    def then(self, later: "Block") -> "Block":
        return later._replace(
            texts=self.texts + later.texts,
            numbers=[*self.numbers, *later.numbers],
            records=[*self.records, *later.records],
            without_text={
                *later.without_text,
                *filter(self.without_text.__contains__, self.numbers),
            },
        )


@dataclass(frozen=True, kw_only=True)
class RecalledReading(Reading):
    """With the `--field` and `--extract` of another text. Each is used where it fits."""

    usual_field: str = ""
    usual_extract: str = ""
    owner: str = "run"  # of those two, for notes. Without one, --field may be for another text
    is_live: bool = False  # the records of a pipe are given as soon as they arrive
    keeps_records: bool = False  # each line or record is one text, and is never left out
    skips_bad: bool = False

    @classmethod
    def of_reading(cls, reading: Reading, **changes: Any) -> "RecalledReading":
        own = reading if isinstance(reading, cls) else cls(**reading.values(Reading))
        return dataclasses.replace(own, **changes)

    def __post_init__(self) -> None:
        """The flags were checked as a `Reading`."""


def read_items(
    files: Sequence[Path], reading: Reading, note: Note = None, label: LabelField | None = None
) -> Iterator[Block]:
    """The texts of the files, empty ones too. What was left out is reported at the end."""
    reading = RecalledReading.of_reading(reading)
    if reading.skips_bad and reading.encoding_errors == "strict":  # `FieldReader` finds such bytes
        reading = dataclasses.replace(reading, encoding_errors="surrogateescape")
    is_shared = len(files) > 1 and any(_has_usual_field(path, reading) for path in files)
    fields = FieldReader(
        reading.field, label, note, reading.usual_field, is_shared, reading.skips_bad
    )
    extractor = Extractor(reading.extract or reading.usual_extract, reading.keeps_records)
    extracted_any = has_yielded = False
    next_number = 1
    for index, path in enumerate(files):
        extracts = bool(reading.extract) or _uses_usual_extract(
            path, reading, is_shared, label, note
        )
        extracted_any |= extracts
        before = next_number - 1
        line_by_line = not reading.extract and is_pipe(path)
        opened, blocks = _texts_of_file(path, reading, fields, label)
        for texts, records in blocks:
            if extracts:
                texts = [None if t is None else extractor.keep(t, line_by_line) for t in texts]
            numbers = range(next_number, next_number + len(texts))
            next_number += len(texts)
            block = _kept(texts, Block([], numbers, index, before, opened, records))
            if block.texts and not (opened.is_blank and reading.keeps_records):
                has_yielded = True
                yield block
    fields.finish()
    if reading.keeps_records and not has_yielded:  # what is written still has this format
        yield Block([], [], index, before, opened)
    if note and extracted_any:
        note(extractor.report())


def _has_usual_field(path: Path, reading: RecalledReading) -> bool:
    if not reading.usual_field or is_pipe(path):
        return False
    records = open_file(path, reading, usual_field=reading.usual_field).records
    head = [record.fields for record in itertools.islice(records, HEAD_LINES)]
    return has_field(reading.usual_field, head)


def _uses_usual_extract(
    path: Path, reading: RecalledReading, is_shared: bool, label: LabelField | None, note: Note
) -> bool:
    """A file is judged by all of its lines, and a pipe line by line: never by the first ones."""
    if not reading.usual_extract or (path.parent / "run.json").exists():
        return False  # a run's held-out text is extracted already
    if reading.keeps_records:  # a line that does not fit is just what a filter looks for
        if note:
            note('Using the run\'s own --extract. --extract "" turns it off.')
        return True
    extractor = Extractor(reading.usual_extract)
    lines = fitting = 0
    if not is_pipe(path):
        fields = FieldReader(
            reading.field, label, None, reading.usual_field, is_shared, reading.skips_bad
        )
        for texts, _ in _texts_of_file(path, reading, fields, label)[1]:
            filled = list(filter(None, "\n".join(filter(None, texts)).split("\n")))
            lines += len(filled)
            fitting += sum(map(extractor.fits, filled))
    is_used = fitting >= _LEAST_FITTING_SHARE * lines
    flag = f"the {reading.owner}'s own --extract"
    if note and is_used:
        note(f"Using {flag} where it fits {display_name(path)}.")
    elif note:
        note(f"{display_name(path)} is read as it is: {flag} does not fit it.")
    return is_used


def _texts_of_file(
    path: Path, reading: RecalledReading, fields: FieldReader, label: LabelField | None
) -> tuple[OpenedFile, Iterator[_Found]]:
    name = display_name(path)
    if label and label.overruled:
        label = None
    is_careful = reading.keeps_records or reading.skips_bad
    opened = open_file(
        path,
        reading,
        label.path if label else "",
        reading.usual_field,
        is_careful,
        reading.skips_bad,
    )
    if opened.kind != PLAIN:
        found = fields.read(opened.records, name, reading.is_live)
        if reading.is_live or reading.keeps_records:
            return opened, _as_they_arrive(found, reading.keeps_records, is_pipe(path))
        texts = (text for _, texts in found for text in texts)
        return opened, ((block, []) for block in _in_blocks(texts))
    if label and not opened.is_blank:
        raise InputError(f"{name} is plain text, so it has no labels. {label.remedy}")
    if reading.field and not opened.is_blank and reading.owner:
        warn(f"--field has no effect on {name}: it is plain text, not JSON or a table.")
    if not is_careful:
        return opened, ((normalised_lines(block)[:-1], []) for block in opened.text)
    return opened, _lines_as_records(opened, fields, reading.keeps_records)


def _lines_as_records(opened: OpenedFile, fields: FieldReader, keeps: bool) -> Iterator[_Found]:
    name, numbers = display_name(opened.path), itertools.count(1)
    for block in opened.text:
        lines = lines_of([block])
        records = [fields.checked(Record(f"{name}, line {next(numbers)}", {}, s)) for s in lines]
        pairs = zip(records, normalised_lines(block), strict=False)
        yield [None if record.fault else text for record, text in pairs], records if keeps else []


def _as_they_arrive(
    found: Iterable[tuple[Record, list[str | None]]], keeps_records: bool, may_wait: bool
) -> Iterator[_Found]:
    """If the records are kept, a record's several texts become the lines of one."""
    texts: list[str | None] = []
    records: list[Record] = []
    size = 0
    for record, own in found:
        if keeps_records:
            present = list(filter(None, own))
            own = [like(present[0], "\n".join(present)) if present else None]
            records.append(record)
        texts += own
        size += len(record.source) or sum(len(text or "") for text in own)
        size += _RECORD_COST if may_wait and record.cells else _RECORD_COST // 50
        if size >= _BLOCK_CHARACTERS or record.is_last_ready:
            yield texts, records
            texts, records, size = [], [], 0
    yield texts, records


def _in_blocks(texts: Iterator[str | None]) -> Iterator[list[str | None]]:
    # The first block is never cut short: `as_chunks` learns from it whether records span lines.
    yield list(itertools.islice(texts, HEAD_LINES))
    yield from in_groups(texts, lambda text: len(text or "") + _RECORD_COST, _BLOCK_CHARACTERS)


def _kept(texts: Sequence[str | None], block: Block) -> Block:
    """The block with those texts. Records that are kept stay even without one."""
    if None not in texts and not block.records:  # the usual case
        return block._replace(texts=cast(list[str], texts))
    is_kept = [not record.fault for record in block.records] or [t is not None for t in texts]
    return block._replace(
        texts=["" if text is None else text for text in itertools.compress(texts, is_kept)],
        numbers=list(itertools.compress(block.numbers, is_kept)),
        records=list(itertools.compress(block.records, is_kept)),
        without_text={n for n, text in zip(block.numbers, texts, strict=True) if text is None},
    )


class Extractor:
    """Applies the pattern of `--extract`, and counts what it keeps."""

    def __init__(self, pattern: str, keeps_records: bool = False) -> None:
        self._keeps_records = keeps_records
        self._pattern = re.compile(unicodedata.normalize("NFC", pattern))
        self._lines = 0
        self._dropped = 0
        self._kept_any = False
        self._example_before = ""
        self._example_after: str | None = None

    def fits(self, line: str) -> bool:
        """Whether it matches, and would not cut mere words from the line, as from a clean text."""
        after = self._extracted(line)
        return after is not None and not _MERE_WORDS.fullmatch(line.replace(after, "", 1))

    def keep(self, text: str, only_where_it_fits: bool = False) -> str | None:
        """What is left of a line or a record; None if no line of it matches."""
        kept = []
        for line in text.split("\n"):
            is_as_it_is = (
                not line if self._keeps_records else only_where_it_fits and not self.fits(line)
            )
            after = line if is_as_it_is else self._extracted(line)
            if line:
                self._count(line, after)
            if after is not None:
                kept.append(after)
        return like(text, "\n".join(kept).rstrip()) if kept else None

    def _extracted(self, line: str) -> str | None:
        """The first group that takes part in the match, or the whole match if it has no groups."""
        match = self._pattern.search(line)
        if not match:
            return None
        groups = match.groups() or [match[0]]
        return next((group.rstrip() for group in groups if group is not None), "")

    def _count(self, before: str, after: str | None) -> None:
        self._lines += 1
        if after is None:
            self._dropped += 1
        elif after:
            self._kept_any = True
        # The example is the first line that is shortened, or else the first that is dropped.
        if after != before and not self._example_after and (after or not self._example_before):
            self._example_before = before[:_SHOWN_CHARACTERS]
            self._example_after = after

    def report(self) -> str:
        if self._keeps_records:
            return f"--extract does not match {self._dropped:,} of {self._lines:,} lines."
        if self._lines and not self._kept_any:
            raise InputError(
                f"--extract keeps nothing of the {self._lines:,} lines. Check the pattern, and put "
                "quotes around it."
            )
        counts = (
            f"--extract keeps {self._lines - self._dropped:,} lines and drops {self._dropped:,}"
        )
        if not self._example_before:
            return f"{counts}, and changes none."
        after = (self._example_after or "(dropped)")[:_SHOWN_CHARACTERS]
        return f"{counts}. For example:\n  before: {self._example_before}\n  after:  {after}"
