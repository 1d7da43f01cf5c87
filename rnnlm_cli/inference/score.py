"""A score for every line of a text, in order, and for each of its tokens."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.events import perplexity
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State, Stream, score_rows
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.tokenizer import prepared as prepared_text

_ENTROPY_LOGITS = 1 << 20


@dataclass(frozen=True)
class ScoredLine:
    text: str
    ids: Ids  # with the line's <eos>
    oov: np.ndarray
    log_probs: Floats
    entropies: Floats | None  # nats, of the prediction that each token met

    def totals(self) -> dict[str, float]:
        log_prob = float(self.log_probs.sum())
        return {
            "log10_prob": log_prob / math.log(10),
            "tokens": len(self.ids),
            "oov": int(self.oov.sum()),
            "perplexity": perplexity(-log_prob / len(self.ids)),
        }


class LineScorer:
    """Each line stands alone, or with `context` follows on from the last, up to a blank one."""

    def __init__(
        self, model: LanguageModel, *, context: bool = False, entropy: bool = False
    ) -> None:
        self._model, self._context, self._entropy = model, context, entropy
        self._score = self._score_with_entropy if entropy else model.score
        self._start = model.start()
        self._stream = self._new_stream()

    def score(self, lines: Sequence[str]) -> list[ScoredLine]:
        """`lines` are normalised. With `context`, they follow those of the previous call."""
        text = self._model.tokenizer.encode(lines)
        rows = text.rows(text.ids)
        if self._context:
            scores = list(self._in_context(lines, rows))
        else:
            scores = score_rows(self._score, rows, self._start)
        return [
            ScoredLine(line, ids, oov, *(s.T if self._entropy else (s, None)))
            for line, ids, oov, s in zip(lines, rows, text.rows(text.oov), scores, strict=True)
        ]

    def _in_context(self, lines: Sequence[str], rows: list[Ids]) -> Iterator[Floats]:
        for filled, group in itertools.groupby(zip(lines, rows, strict=True), lambda x: bool(x[0])):
            passage = [row for _, row in group]
            if filled:
                scores = self._stream.read(np.concatenate(passage))
                yield from np.split(scores, np.cumsum([len(row) for row in passage[:-1]]))
            else:
                self._stream = self._new_stream()
                yield from score_rows(self._score, passage, self._start)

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


def token_rows(line: ScoredLine, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Each token's surprisal and entropy in bits, its text, and which word it belongs to."""
    prepared = tokenizer.prepared(line.text)
    pieces = tokenizer.split(prepared)
    # Spell the pieces in the line's own letters, where lower-casing kept their number.
    typed = prepared_text(line.text, tokenizer.kind, lowercase=False)
    letters = iter("".join((typed if len(typed) == len(prepared) else prepared).split()))
    rows, word, word_is_open = [], 0, False
    for index, piece in enumerate([*pieces, " <eos>"]):
        # A space counts towards the word after it, and so does a token that is only a space.
        if not word or (piece[:1].isspace() and word_is_open):
            word += 1
        word_is_open = bool(piece.strip()) or (word_is_open and not piece)
        text = "".join(next(letters, c) for c in piece if not c.isspace())
        text *= index < len(pieces)
        entropy = None if line.entropies is None else float(line.entropies[index]) / math.log(2)
        row = {"token_id": index + 1, "token": _token_name(int(line.ids[index]), tokenizer)}
        row |= {"surprisal": -float(line.log_probs[index]) / math.log(2), "entropy": entropy}
        rows.append(row | {"text": text, "word_id": word, "oov": int(line.oov[index])})
    return rows


def word_rows(line: ScoredLine, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Tokens summed into whitespace-separated words. <eos> keeps a row, so the rows add up."""
    rows = []
    for word, group in itertools.groupby(token_rows(line, tokenizer), lambda row: row["word_id"]):
        tokens = list(group)
        row = {"word_id": word, "word": "".join(token["text"] for token in tokens)}
        row |= {"surprisal": sum(token["surprisal"] for token in tokens), "tokens": len(tokens)}
        rows.append(row | {"oov": max(token["oov"] for token in tokens)})
    rows[-1]["word"] = "<eos>"
    return rows


def _token_name(token: int, tokenizer: Tokenizer) -> str:
    return {tokenizer.eos: "<eos>", tokenizer.unk: "<unk>"}.get(token, tokenizer.tokens[token])
