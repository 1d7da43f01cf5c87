"""A score for every line or record of a text, in order."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.errors import warn
from rnnlm_cli.events import perplexity
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State, Stream, score_rows
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.items import Block, Note, read_items
from rnnlm_cli.text.labels import like
from rnnlm_cli.text.sequences import MULTILINE, documents, sequences_of
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_ENTROPY_LOGITS = 1 << 20


_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Scored:
    text: str
    sequences: list[str]  # several, if the text has line ends that the model reads as <eos>
    ids: Ids
    oov: np.ndarray
    log_probs: Floats
    entropies: Floats | None  # nats, of the prediction that each token met

    def totals(self) -> dict[str, float]:
        log_prob, tokens = float(self.log_probs.sum()), len(self.ids)
        return {
            "log10_prob": log_prob / math.log(10),
            "tokens": tokens,
            "oov": int(self.oov.sum()),
            "perplexity": perplexity(-log_prob / tokens) if tokens else math.nan,
        }


class Scorer:
    """Gives a normalised text the ids and the contexts that training and `eval` give it."""

    def __init__(self, model: LanguageModel, *, entropy: bool = False, bos: bool = True) -> None:
        self._model, self._entropy, self._bos = model, entropy, bos
        self._score = self._score_with_entropy if entropy else model.score

    @cached_property
    def _start(self) -> int:
        return self._model.start(self._bos)

    @cached_property
    def _stream(self) -> Stream:
        return self._new_stream()

    def alone(self, texts: Sequence[str]) -> list[Scored]:
        """Each text as if it were a file of its own."""
        groups, parts, whole = self._encode(texts)
        if self._model.sequence == "stream":
            scores = score_rows(self._score, whole.rows(whole.ids), self._start)
        else:
            starts = self._start if parts.starts is None else parts.starts
            scores = score_rows(self._score, parts.rows(parts.ids), starts)
        return self._scored(texts, groups, whole, scores)

    def of_files(
        self, files: Sequence[Path], reading: Reading, context: bool, note: Note = None
    ) -> Iterator[tuple[list[Scored], Block]]:
        """Every line, record or document, some at a time, with their numbers.

        With `context`, each follows on from the one before it, up to an empty one.
        """
        mode = self._model.sequence
        label = self._model.label_field()
        own_labels = label and not label.overruled
        forgets = self._model.order and mode not in MULTILINE
        if context and forgets:
            warn("--context has no effect: this n-gram model starts anew on every line.")
        if context and mode == "line" and not (forgets or own_labels):
            warn(
                "This model was trained on single lines, and has not learnt to use --context. "
                "Train it with --sequence stream or --sequence paragraph."
            )
        for _, blocks in itertools.groupby(
            read_items(files, reading, note, label), lambda b: b.file
        ):
            waiting = None  # how a paragraph's line ends depends on the next line
            for block in _small(documents(blocks) if mode == "document" else blocks):
                apart = (
                    own_labels or mode == "document" or (block.are_records and mode == "paragraph")
                )
                if context and apart:
                    warn(
                        "--context has no effect: to this model, each record or document stands alone."
                    )
                if apart or not context:
                    yield self.alone(block.texts), block
                elif mode == "paragraph":
                    if waiting:
                        block = block._replace(
                            texts=waiting.texts + block.texts,
                            numbers=[*waiting.numbers, *block.numbers],
                        )
                    yield self._in_paragraphs(block.texts), block
                    waiting = block._replace(texts=block.texts[-1:], numbers=block.numbers[-1:])
                else:
                    yield self._in_context(block.texts), block
            if waiting:
                yield self._in_paragraphs([*waiting.texts, ""]), waiting

    def _in_context(self, texts: list[str]) -> list[Scored]:
        groups, _, whole = self._encode(texts)
        scores = []
        for filled, rows in itertools.groupby(
            zip(texts, whole.rows(whole.ids), strict=True), lambda pair: bool(pair[0])
        ):
            passage = [row for _, row in rows]
            if filled:
                scores.append(self._stream.read(np.concatenate(passage)))
            else:
                self._stream = self._new_stream()
                scores += score_rows(self._score, passage, self._start)
        return self._scored(texts, groups, whole, scores)

    def _in_paragraphs(self, lines: list[str]) -> list[Scored]:
        """All but the last line. A paragraph's last line has its <eos>; a blank one has no ids."""
        tokenizer = self._model.tokenizer
        texts = [line + "\n" * bool(after) for line, after in itertools.pairwise(lines)]
        text = tokenizer.encode(texts)
        kept, ends = np.ones(len(text.ids), bool), text.lengths.cumsum()
        filled, lengths = np.array(list(map(bool, lines))), text.lengths.copy()
        kept[ends[filled[1:]] - 1] = False
        kept[np.repeat(~filled[:-1], lengths)] = False
        lengths = (lengths - filled[1:]) * filled[:-1]
        whole = Encoded(text.ids[kept], lengths, text.oov[kept])
        scores = []
        for ids in np.split(whole.ids, lengths.cumsum()[filled[:-1] & ~filled[1:]]):
            if len(ids):
                scores.append(self._stream.read(ids))
                if ids[-1] == tokenizer.eos:
                    self._stream = self._new_stream()
        return self._scored(lines[:-1], [[text] for text in texts], whole, scores)

    def _encode(self, texts: Sequence[str]) -> tuple[list[list[str]], Encoded, Encoded]:
        """Each text's sequences; and their ids, with a row for each sequence and for each text."""
        mode = self._model.sequence
        groups = [[like(text, part) for part in sequences_of(text, mode)] for text in texts]
        parts = self._model.tokenizer.encode(list(itertools.chain.from_iterable(groups)))
        ends = parts.lengths.cumsum()[np.cumsum(list(map(len, groups)), dtype=np.int64) - 1]
        return groups, parts, Encoded(parts.ids, np.diff(ends, prepend=0), parts.oov)

    def _scored(
        self, texts: Sequence[str], groups: list[list[str]], whole: Encoded, scores: list[Floats]
    ) -> list[Scored]:
        flat = np.concatenate(scores or [np.zeros((0, 2) if self._entropy else 0)])
        columns = texts, groups, whole.rows(whole.ids), whole.rows(whole.oov), whole.rows(flat)
        return [
            Scored(text, group, ids, oov, *(row.T if self._entropy else (row, None)))
            for text, group, ids, oov, row in zip(*columns, strict=True)
        ]

    def _new_stream(self) -> Stream:
        def score(inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
            # Only a stream model has ever read <eos>. The others are told that a sequence begins.
            return self._score(np.where(inputs == eos, self._start, inputs), targets, state)

        eos = self._model.tokenizer.eos
        return Stream(score, self._start)

    def _score_with_entropy(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """`[time, batch, 2]`: log probability and entropy.

        Entropy needs whole distributions, so it is made a step and a few columns at a time.
        """
        model = self._model
        width = max(1, _ENTROPY_LOGITS // len(model.tokenizer))
        parts = [slice(first, first + width) for first in range(0, inputs.shape[1], width)]
        score_state, *states = state or [None] * (1 + len(parts))
        log_probs, score_state = model.score(inputs, targets, score_state)
        entropies = np.zeros(targets.shape)
        for (index, part), time in itertools.product(enumerate(parts), range(len(inputs))):
            logits, states[index] = model.predict(inputs[time : time + 1, part], states[index])
            log_p = log_softmax(logits)
            entropies[time, part] = -np.vecdot(np.exp(log_p), log_p)
        return np.stack([log_probs, entropies], axis=-1), [score_state, *states]


def _small(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        for first in range(0, len(block.texts), _TEXTS_AT_ONCE):
            some = slice(first, first + _TEXTS_AT_ONCE)
            yield block._replace(texts=block.texts[some], numbers=block.numbers[some])
