"""From lines or records to sequences, and which kinds of token and sequence suit a text."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.modes import MAX_LINE_CHARACTERS, Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.items import Block, Note, read_items
from rnnlm_cli.text.labels import LabelField, like
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.readers import display_name, expand
from rnnlm_cli.text.records.fields import Record
from rnnlm_cli.text.tokenizers.tokenizer import UNKNOWN_WORDS
from rnnlm_cli.text.tokenizers.vocabulary import LEAST_UNKNOWN_SHARE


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
    sources: list[str] = []
    size = 0
    for block in blocks:
        if block.are_records or not block.texts:
            yield block._replace(texts=[like(text, text.strip("\n")) for text in block.texts])
            continue
        lines += block.texts
        sources += [record.source for record in block.records]
        size += sum(map(len, block.texts))
        require_short_document(size)
    if lines:
        text = "\n".join(lines).strip("\n")
        records = [Record("", {}, "".join(sources))] if sources else []
        yield Block([text], [block.file + 1], block.file, 0, block.opened, records)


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
