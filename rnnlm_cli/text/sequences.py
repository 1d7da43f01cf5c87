"""From files to normalised lines or records, as the reading flags choose, and on to sequences."""

import itertools
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.modes import MAX_LINE_CHARACTERS, Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.labels import LabelField, like
from rnnlm_cli.text.normalise import is_unspaced, normalised_lines
from rnnlm_cli.text.readers import STDIN, display_name, expand
from rnnlm_cli.text.records.fields import FieldReader, has_field
from rnnlm_cli.text.records.formats import PLAIN, open_file
from rnnlm_cli.text.records.tables import HEAD_LINES
from rnnlm_cli.text.tokenizers.tokenizer import UNKNOWN_WORDS
from rnnlm_cli.text.tokenizers.vocabulary import LEAST_UNKNOWN_SHARE

Note = Callable[[str], None] | None  # None for text that was read before, or is rnnlm's own
_LEAST_FITTING_SHARE = 0.2  # of a file's lines. In subtitles, only every third line is text
_BLOCK_CHARACTERS = 1_000_000
_RECORD_COST = 5000  # in characters, so that a block has at most 200 records

_SHOWN_CHARACTERS = 120  # of an example in a message
_MERE_WORDS = re.compile(r"(?:[^\W\d_]|[ ,.;!?'‘’\"“”-])+")


class Block(NamedTuple):
    """Some lines of a plain file, or the texts of some records."""

    texts: list[str]
    are_records: bool
    numbers: Sequence[int]  # from 1, over all the files, counting those that were left out
    file: int  # the file's index among those that are read
    before: int = 0  # how many of the numbers belong to earlier files


@dataclass(frozen=True, kw_only=True)
class RecalledReading(Reading):
    """With the `--field` and `--extract` of another text. Each is used where it fits."""

    usual_field: str = ""
    usual_extract: str = ""
    owner: str = "run"  # of those two, for notes

    def __post_init__(self) -> None:
        """The flags were checked as a `Reading`."""


def read_items(
    files: Sequence[Path], reading: Reading, note: Note = None, label: LabelField | None = None
) -> Iterator[Block]:
    """The texts of the files, empty ones too. What was left out is reported at the end."""
    if not isinstance(reading, RecalledReading):
        reading = RecalledReading(**reading.values(Reading))
    is_shared = len(files) > 1 and any(_has_usual_field(path, reading) for path in files)
    fields = FieldReader(reading.field, label, note, reading.usual_field, is_shared)
    extractor = Extractor(reading.extract or reading.usual_extract)
    extracted_any = False
    next_number = 1
    for index, path in enumerate(files):
        extracts = bool(reading.extract) or _uses_usual_extract(
            path, reading, is_shared, label, note
        )
        extracted_any |= extracts
        before = next_number - 1
        line_by_line = not reading.extract and _is_pipe(path)
        are_records, blocks = _texts_of_file(path, reading, fields, label)
        for texts in blocks:
            if extracts:
                texts = [None if t is None else extractor.keep(t, line_by_line) for t in texts]
            kept, numbers = _kept_and_numbered(texts, next_number)
            next_number += len(texts)
            if kept:
                yield Block(kept, are_records, numbers, index, before)
    fields.finish()
    if note and extracted_any:
        note(extractor.report())


def _is_pipe(path: Path) -> bool:
    """A pipe cannot be read twice."""
    return path == STDIN or not path.is_file()


def _has_usual_field(path: Path, reading: RecalledReading) -> bool:
    if not reading.usual_field or _is_pipe(path):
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
    extractor = Extractor(reading.usual_extract)
    lines = fitting = 0
    if not _is_pipe(path):
        fields = FieldReader(reading.field, label, None, reading.usual_field, is_shared)
        for texts in _texts_of_file(path, reading, fields, label)[1]:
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
) -> tuple[bool, Iterator[Sequence[str | None]]]:
    """Whether they are records, and the texts, with None for a record that is left out."""
    name = display_name(path)
    if label and label.overruled:
        label = None
    opened = open_file(path, reading, label.path if label else "", reading.usual_field)
    if opened.kind != PLAIN:
        texts = (text for _, texts in fields.read(opened.records, name) for text in texts)
        return True, _in_blocks(texts)
    if label and not opened.is_blank:
        raise InputError(f"{name} is plain text, so it has no labels. {label.remedy}")
    if reading.field and not opened.is_blank:
        warn(f"--field has no effect on {name}: it is plain text, not JSON or a table.")
    return False, (normalised_lines(block)[:-1] for block in opened.text)


def _in_blocks(texts: Iterator[str | None]) -> Iterator[list[str | None]]:
    # The first block is never cut short: `as_chunks` learns from it whether records span lines.
    yield list(itertools.islice(texts, HEAD_LINES))
    yield from in_groups(texts, lambda text: len(text or "") + _RECORD_COST, _BLOCK_CHARACTERS)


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


class Extractor:
    """Applies the pattern of `--extract`, and counts what it keeps."""

    def __init__(self, pattern: str) -> None:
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
            after = line if only_where_it_fits and not self.fits(line) else self._extracted(line)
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


def read_sequences(
    files: Sequence[Path], reading: Reading, mode: Mode, note: Note, label: LabelField | None
) -> Iterator[list[str]]:
    """Blocks of sequences from several files. None runs on into the next file."""
    items = read_items(files, reading, note, label)
    for _, blocks in itertools.groupby(items, key=lambda block: block.file):
        if mode == Mode.DOCUMENT:
            for block in documents(blocks):
                yield [text for text in block.texts if text]
        elif label:
            for block in blocks:
                texts = [text for text in block.texts if text]
                yield [like(text, part) for text in texts for part in mode.sequences_of(text)]
        else:
            chunked = as_chunks(blocks, apart=mode == Mode.PARAGRAPH)
            line_blocks = ("".join(chunks).split("\n")[:-1] for _, chunks in chunked)
            yield from mode.cut(line_blocks)


def documents(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks of one file, with a plain file's lines made one text."""
    lines: list[str] = []
    size = 0
    for block in blocks:
        if block.are_records:
            yield block._replace(texts=[like(text, text.strip("\n")) for text in block.texts])
            continue
        lines += block.texts
        size += sum(map(len, block.texts))
        require_short_document(size)
    if lines:
        text = "\n".join(lines).strip("\n")
        yield Block([text], are_records=False, numbers=[block.file + 1], file=block.file)


def require_short_document(size: int) -> None:
    if size > MAX_LINE_CHARACTERS:
        raise InputError(
            f"A document is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. Cut the "
            "file into several, or train with another --sequence."
        )


def choose_tokenizer(sample: list[str]) -> tuple[str, str]:
    """A tokenizer's name and the reason for it, from lines drawn across the corpus."""
    text = "\n".join(sample)
    lines = [line for line in sample if line]
    words = text.split()
    if _has_unknown_words_throughout(lines):
        return "word", "the text has its own <unk>"
    if is_unspaced(text):
        return "char", "the text has no spaces between words"
    if len(words) <= 2.5 * len(lines) and len(text) <= 30 * len(lines):
        return "char", "the text is a list of names or other short items"
    if len(words) <= 1.05 * len(lines):
        return "char", "the lines are strings of symbols, with no spaces"
    return "bpe", "ordinary text; subword tokens can spell any word"


def _has_unknown_words_throughout(lines: list[str]) -> bool:
    """Whether all of the text was cut down to a list of words, and not only one of its files."""
    words = " ".join(lines).split()
    places = [place for place, word in enumerate(words) if word in UNKNOWN_WORDS]
    if len(places) <= max(1, LEAST_UNKNOWN_SHARE * len(words)):
        return False
    unspaced = sum(len(line) for line in lines if is_unspaced(line))
    if unspaced > 0.02 * sum(map(len, lines)):
        return False
    gaps = [stop - start for start, stop in itertools.pairwise([-1, *places, len(words)])]
    longest_by_chance = 40 * statistics.median_low(gaps)
    return sum(gap for gap in gaps if gap > longest_by_chance) < 0.1 * len(words)


def choose_sequence(sample: list[str]) -> tuple[str, str]:
    """A sequence mode and the reason for it."""
    lengths = [len(line) for line in sample if line]
    paragraphs = next(Mode.PARAGRAPH.cut([[*sample, ""]]))
    if statistics.mean(lengths) > 5000:
        return "stream", "the lines are very long, so they are read as one stream"
    wrapped = sum(length <= 100 for length in lengths) >= 0.95 * len(lengths)
    # Headings between blank lines, as in WikiText, do not make its long lines a paragraph.
    if wrapped and len(paragraphs) >= 3 and 1.5 <= len(lengths) / len(paragraphs) <= 40:
        return "paragraph", "blank lines separate groups of short lines"
    return "line", "each line is treated as a separate text"


def read_texts(
    paths: Sequence[Path],
    reading: Reading,
    mode: Mode,
    most_characters: int = 200_000,
    note: Note = None,
    label: LabelField | None = None,
) -> Iterator[list[str]]:
    """The sequences of those files, in blocks of a size that suits a model."""
    block: list[str] = []
    size = 0
    has_text = False
    for texts in read_sequences(expand(paths), reading, mode, note, label):
        if any(texts):
            has_text = True
        for text in texts:
            if size >= most_characters:
                yield block
                block = []
                size = 0
            block.append(text)
            size += len(text) + 1
    if not has_text:
        raise InputError(f"{display_name(paths[0])} is empty or blank. Give a file with text.")
    yield block


def read_word_list(path: Path, reading: Reading) -> list[str]:
    """A word, a name or a phrase on each line."""
    plain = Reading(encoding=reading.encoding, encoding_errors=reading.encoding_errors)
    entries = [line for block in read_texts([path], plain, Mode.LINE) for line in block]
    for line in entries:
        if "\t" in line.strip():
            raise InputError(f"{path} has columns, as in {line[:40]!r}. Put one name on each line.")
    return entries
