"""`--sequence`: how a text is cut into sequences, and where a model's state restarts."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from rnnlm_cli.errors import InputError

MAX_LINE_CHARACTERS = 10_000_000  # also of a paragraph and of a document


class Mode(StrEnum):
    """Each sequence ends in one <eos>. In a stream, the sequences are all the lines."""

    LINE = "line"
    PARAGRAPH = "paragraph"
    DOCUMENT = "document"
    STREAM = "stream"

    @property
    def restarts(self) -> bool:
        """Whether the state starts anew at each sequence."""
        return self != Mode.STREAM

    @property
    def is_multiline(self) -> bool:
        """Whether a line end may lie inside a sequence."""
        return self in (Mode.PARAGRAPH, Mode.DOCUMENT)

    @property
    def ending(self) -> str:
        """What ends a sequence in a file of them."""
        return "\n\n" if self == Mode.PARAGRAPH else "\n"

    def cut(self, blocks: Iterable[list[str]]) -> Iterator[list[str]]:
        """From blocks of lines to blocks of sequences. Documents are as `as_text` writes them."""
        match self:
            case Mode.STREAM:
                yield from blocks
            case Mode.LINE:
                yield from ([line for line in block if line] for block in blocks)
            case Mode.DOCUMENT:
                yield from ([line.replace("\r", "\n") for line in block] for block in blocks)
            case Mode.PARAGRAPH:
                yield from _paragraphs(blocks)

    def as_text(self, texts: list[str]) -> str:
        """The inverse of `cut`. A document becomes one line: normalised text holds no CR."""
        if self == Mode.DOCUMENT:
            texts = [text.replace("\n", "\r") for text in texts]
        return self.ending.join(texts) + self.ending if texts else ""

    def sequences_of(self, text: str) -> list[str]:
        """Those in one normalised text, as a file of it gives them. An empty text is one."""
        if "\n" not in text or self == Mode.DOCUMENT:
            return [text.strip("\n")]
        return [sequence for block in self.cut([text.split("\n")]) for sequence in block] or [""]

    def sequences_of_prompt(self, text: str) -> list[str]:
        """The last one is unfinished, and may be empty."""
        return [text] if self == Mode.DOCUMENT else text.split(self.ending)

    def remembered(self, sequences: list[str]) -> list[str]:
        """Those that a model's state still holds when it has read them all."""
        return sequences[-1:] if self.restarts else sequences


def _paragraphs(blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    lines: list[str] = []
    for block in blocks:
        finished = []
        for line in block:
            if line:
                lines.append(line)
            elif lines:
                finished.append("\n".join(lines))
                lines = []
        if sum(map(len, lines)) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"A paragraph is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Put blank lines into the text, or train with --sequence line or stream."
            )
        yield finished
    if lines:
        yield ["\n".join(lines)]
