"""A score for every line or record of a text, and its parts, token by token and word by word."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.errors import warn
from rnnlm_cli.events import perplexity
from rnnlm_cli.models.interface import LanguageModel, State, Stream, score_rows
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.items import Block
from rnnlm_cli.text.labels import like
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_ENTROPY_LOGITS = 1 << 20


@dataclass(frozen=True)
class Scored:
    text: str
    sequences: list[str]  # several, if the text has line ends that the model reads as <eos>
    ids: Ids
    oov: np.ndarray
    log_probs: Floats  # an unknown token's includes its spelling
    entropies: Floats | None  # nats, of the prediction that each token met

    def totals(self) -> dict[str, float]:
        log_prob = float(self.log_probs.sum())
        tokens = len(self.ids)
        return {
            "log10_prob": log_prob / math.log(10),
            "tokens": tokens,
            "oov": int(np.count_nonzero(self.oov)),
            "perplexity": perplexity(-log_prob / tokens) if tokens else math.nan,
        }


class Scorer:
    """Gives a normalised text the ids and the contexts that training and `eval` give it."""

    def __init__(
        self, model: LanguageModel, *, entropy: bool = False, bos: bool = True, spells: bool = True
    ) -> None:
        """Unless it `spells`, an unknown word costs only its <unk>, as in KenLM."""
        self._model = model
        self._entropy = entropy
        self._bos = bos
        self._spells = spells

    @cached_property
    def _start(self) -> int:
        return self._model.start(self._bos)

    @cached_property
    def _stream(self) -> Stream:
        return self._new_stream()

    def _score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """A model that recalls gets one sequence at a time, and goes on with its memory of it."""
        model = self._model
        scores, state = (self._score_with_entropy if self._entropy else model.score)(
            inputs, targets, state
        )
        self._model = model.with_memory_of(state[0] if self._entropy else state)
        return scores, state

    def _score_rows(self, rows: Sequence[Ids], starts: int | Ids) -> list[Floats]:
        if not self._model.recalls:
            return score_rows(self._score, rows, starts)
        pairs = zip(rows, np.broadcast_to(starts, len(rows)), strict=True)
        return [Stream(self._score, start).read(row) for row, start in pairs]

    def alone(self, texts: Sequence[str]) -> list[Scored]:
        """Each text as if it were a file of its own. But a model that recalls has read them all."""
        if not texts:
            return []
        sequences, by_sequence, by_text = self._encode(texts)
        if self._model.order and self._bos and not self._entropy:  # it needs no batches
            return self._scored(texts, sequences, by_text, [self._model.text_scorer()(by_sequence)])
        runs = by_sequence if self._model.mode.restarts else by_text
        starts = self._start if runs.starts is None else runs.starts
        scores = self._score_rows(runs.rows(runs.ids), starts)
        return self._scored(texts, sequences, by_text, scores)

    def in_context(self, blocks: Iterable[Block]) -> Iterator[tuple[list[Scored], Block]]:
        """Each text follows on from the one before it, up to an empty one."""
        mode = self._model.mode
        has_own_labels = self._model.labels.lack_choice
        self._warn_if_context_is_useless(has_own_labels)
        for _, of_file in itertools.groupby(blocks, key=lambda block: block.file):
            last_line = None  # it waits, because how a paragraph's line ends depends on the next
            for block in of_file:
                are_paragraphs = block.are_records and mode == Mode.PARAGRAPH
                if has_own_labels or mode == Mode.DOCUMENT or are_paragraphs:
                    warn(
                        "--context has no effect: to this model, each record or document stands "
                        "alone."
                    )
                    yield self.alone(block.texts), block
                elif mode == Mode.PARAGRAPH:
                    block = last_line.then(block) if last_line else block
                    yield self._in_paragraphs(block.texts), block
                    last_line = block.part(slice(-1, None))
                else:
                    yield self._in_context(block.texts), block
            if last_line:
                yield self._in_paragraphs([*last_line.texts, ""]), last_line

    def _warn_if_context_is_useless(self, has_own_labels: bool) -> None:
        mode = self._model.mode
        if self._model.order and not mode.is_multiline:
            warn("--context has no effect: this n-gram model starts anew on every line.")
        elif mode == Mode.LINE and not has_own_labels:
            warn(
                "This model was trained on single lines, and has not learnt to use --context. "
                "Train it with --sequence stream or --sequence paragraph."
            )

    def _in_context(self, texts: list[str]) -> list[Scored]:
        sequences, _, by_text = self._encode(texts)
        pairs = zip(texts, by_text.rows(by_text.ids), strict=True)
        scores = []
        for are_blank, group in itertools.groupby(pairs, key=lambda pair: pair[0] == ""):
            rows = [row for _, row in group]
            if are_blank:
                self._stream = self._new_stream()
                scores += self._score_rows(rows, self._start)
            else:
                scores.append(self._stream.read(np.concatenate(rows)))
        return self._scored(texts, sequences, by_text, scores)

    def _in_paragraphs(self, lines: list[str]) -> list[Scored]:
        """All but the last line. A paragraph's last line has its <eos>; a blank one has no ids."""
        tokenizer = self._model.tokenizer
        texts = [line + "\n" if after else line for line, after in itertools.pairwise(lines)]
        is_blank = np.array([line == "" for line in lines[:-1]], bool)
        ends_paragraph = np.array([after == "" for after in lines[1:]], bool) & ~is_blank

        encoded = tokenizer.encode(texts)  # which puts an <eos> after every line
        kept = np.repeat(~is_blank, encoded.lengths)
        kept[encoded.lengths.cumsum() - 1] = ends_paragraph
        lengths = np.where(ends_paragraph, encoded.lengths, encoded.lengths - 1)
        lengths[is_blank] = 0
        by_line = Encoded(encoded.ids[kept], lengths, encoded.oov[kept])

        scores = []
        for ids in np.split(by_line.ids, lengths.cumsum()[ends_paragraph]):
            if len(ids):
                scores.append(self._stream.read(ids))
                if ids[-1] == tokenizer.eos:
                    self._stream = self._new_stream()
        return self._scored(lines[:-1], [[text] for text in texts], by_line, scores)

    def _encode(self, texts: Sequence[str]) -> tuple[list[list[str]], Encoded, Encoded]:
        """Each text's sequences; and their ids, with a row for each sequence and for each text."""
        mode = self._model.mode
        sequences = [[like(text, part) for part in mode.sequences_of(text)] for text in texts]
        by_sequence = self._model.tokenizer.encode(list(itertools.chain.from_iterable(sequences)))
        last_sequences = np.cumsum(list(map(len, sequences)), dtype=np.int64) - 1
        text_ends = by_sequence.lengths.cumsum()[last_sequences]
        by_text = Encoded(by_sequence.ids, np.diff(text_ends, prepend=0), by_sequence.oov)
        return sequences, by_sequence, by_text

    def _scored(
        self,
        texts: Sequence[str],
        sequences: list[list[str]],
        by_text: Encoded,
        scores: list[Floats],
    ) -> list[Scored]:
        """`scores` are those of the tokens in order, however they are cut into arrays."""
        ids = by_text.rows(by_text.ids)
        oov = by_text.rows(by_text.oov)
        no_scores = np.zeros((0, 2) if self._entropy else 0)
        results = []
        for index, row in enumerate(by_text.rows(np.concatenate(scores or [no_scores]))):
            log_probs = row[:, 0] if self._entropy else row
            if self._spells and np.count_nonzero(oov[index]):
                spellings = self._model.tokenizer.spelling_log_probs(sequences[index])
                log_probs = log_probs.astype(np.float64)
                log_probs[oov[index]] += spellings
            entropies = row[:, 1] if self._entropy else None
            results.append(
                Scored(texts[index], sequences[index], ids[index], oov[index], log_probs, entropies)
            )
        return results

    def _new_stream(self) -> Stream:
        eos = self._model.tokenizer.eos

        def score(inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
            # Only a stream model has ever read <eos>. The others are told that a sequence begins.
            return self._score(np.where(inputs == eos, self._start, inputs), targets, state)

        return Stream(score, self._start)

    def _score_with_entropy(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """`[time, batch, 2]`: log probability and entropy.

        Entropy needs whole distributions, so it is made a step and a few columns at a time. The
        state here is a pair: that of `score`, and that of `predict` for each group of columns.
        """
        model = self._model
        width = max(1, _ENTROPY_LOGITS // len(model.tokenizer))
        groups = [slice(first, first + width) for first in range(0, inputs.shape[1], width)]
        score_state, group_states = state or (None, [None] * len(groups))
        log_probs, score_state = model.score(inputs, targets, score_state)
        entropies = np.zeros(targets.shape)
        next_group_states = []
        for columns, group_state in zip(groups, group_states, strict=True):
            for time in range(len(inputs)):
                logits, group_state = model.predict(inputs[time : time + 1, columns], group_state)
                predicted = log_softmax(logits)
                entropies[time, columns] = -np.vecdot(np.exp(predicted), predicted)
            next_group_states.append(group_state)
        return np.stack([log_probs, entropies], axis=-1), (score_state, next_group_states)
