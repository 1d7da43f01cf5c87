"""A model queried a word at a time, as a decoder needs it. It does not import torch."""

import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.normalise import normalise, normalised_prompt
from rnnlm_cli.text.tokenizers.unfinished import Cutter, settle

_BATCH = 256


class _Place(NamedTuple):
    """Just after a token. The model reads it only when the next one is asked about."""

    token: int
    before: Any  # the model's state
    log_prob: float
    history: bytes  # equal for places after which the model predicts the same


@dataclass(frozen=True, slots=True, repr=False)
class State:
    """What a model remembers of a sentence so far. It never changes, and has no public fields."""

    _model: int
    _history: bytes
    # Subwords of unspaced text can change when more text comes. This is the text of those that
    # still can; each has a place, after the first place. `_first` says that nothing is before it.
    _open: str
    _first: bool
    _places: tuple[_Place, ...] = field(compare=False)

    def __repr__(self) -> str:
        return f"<State {self._history.hex()[-12:]}>"


@dataclass
class _Move:
    """One word on its way through the model."""

    places: list[_Place]
    tokens: list[int]  # still to be scored
    log_prob: float
    open_tokens: int
    open: str
    first: bool


class WordStepper:
    def __init__(self, model: LanguageModel) -> None:
        self._model, self._tokenizer = model, model.tokenizer
        self._cutter, self._fingerprint = Cutter(model.tokenizer), model.fingerprint()

    def start(self, prompt: str) -> State:
        model = self._model
        earlier, line_end, line = normalised_prompt(_text(prompt)).rpartition("\n")
        read = Prompt(model, earlier + line_end, step_back="nothing")
        read.warn_of_what_is_lost()
        history, (token, before) = b"", read.bookmark()
        for earlier_token in read.inputs.tolist():
            history = self._history(history, earlier_token)
        place = _Place(token, model.empty_state() if before is None else before, 0.0, history)
        return self.advance([State(self._fingerprint, history, "", True, (place,))], [line])[0][1]

    def advance(self, states: Sequence[State], words: Sequence[str]) -> list[tuple[float, State]]:
        moves = [
            self._move(self._own(state), _text(word))
            for state, word in zip(states, words, strict=True)
        ]
        for first in range(0, len(moves), _BATCH):
            self._run(moves[first : first + _BATCH])
        return [
            (
                move.log_prob / math.log(10),
                State(
                    self._fingerprint,
                    move.places[-1].history,
                    move.open,
                    move.first,
                    tuple(move.places[-1 - move.open_tokens :]),
                ),
            )
            for move in moves
        ]

    def finish(self, state: State) -> float:
        move = _Move([self._own(state)._places[-1]], [self._tokenizer.eos], 0.0, 0, "", False)
        self._run([move])
        return move.log_prob / math.log(10)

    def word_scores(self, sentence: str) -> list[float]:
        text, state, scores = (
            self._tokenizer.prepared(normalise(_text(sentence))),
            self.start(""),
            [],
        )
        for word in re.findall(r"\s*\S" if self._cutter.unspaced else r"\s*\S+", text):
            ((score, state),) = self.advance([state], [word])
            scores.append(score)
        return [*scores, self.finish(state)]

    def _own(self, state: State) -> State:
        if not isinstance(state, State):
            raise InputError(f"Expected a state from start or advance, not {type(state).__name__}.")
        if state._model != self._fingerprint:
            raise InputError(
                "This state belongs to another model. Get one from this model's start."
            )
        return state

    def _move(self, state: State, word: str) -> _Move:
        tokenizer, cutter, places = self._tokenizer, self._cutter, list(state._places)
        word = normalised_prompt(word) if cutter.unspaced else normalise(word)
        if "\n" in word:
            raise InputError(
                f"{word[:40]!r} has a line break. Give one line, and any lines before it to start."
            )
        if tokenizer.has_marker(word, "</s>") and len(word.split()) == 1:  # as KenLM takes it
            return _Move(places, [tokenizer.eos], 0.0, 0, "", False)
        if not (word := tokenizer.prepared(word)):
            return _Move(places, [], 0.0, len(places) - 1, state._open, state._first)
        if not (cutter.unspaced or state._first or word[0].isspace()):
            word = " " + word
        if not cutter.unspaced or tokenizer.kind == "char":
            return _Move(places, cutter.tokens(word, state._first), 0.0, 0, "", False)
        text = normalised_prompt(state._open + word)
        ids = cutter.tokens(text, state._first)
        same = (token == place.token for token, place in zip(ids, places[1:], strict=False))
        kept = sum(itertools.takewhile(bool, same))
        taken_back = sum(place.log_prob for place in places[1 + kept :])
        final, text = settle(text, ids, lambda rest: cutter.tokens(rest, False))
        first = state._first and not final
        return _Move(places[: 1 + kept], ids[kept:], -taken_back, len(ids) - final, text, first)

    def _run(self, moves: list[_Move]) -> None:
        """The first token of every move at once, then the second, and so on."""
        model, time = self._model, 0
        while moves := [move for move in moves if len(move.tokens) > time]:
            lasts = [move.places[-1] for move in moves]
            inputs, targets = [[p.token for p in lasts]], [[move.tokens[time] for move in moves]]
            state = model.join([place.before for place in lasts])
            log_probs, state = model.step(np.array(inputs), np.array(targets), state)
            for column, (move, log_prob) in enumerate(
                zip(moves, log_probs[0].tolist(), strict=True)
            ):
                token, own = move.tokens[time], model.select(state, np.array([column]))
                history = self._history(move.places[-1].history, token)
                move.places[: -move.open_tokens or None] = []
                move.places.append(_Place(token, own, log_prob, history))
                move.log_prob += log_prob
            time += 1

    def _history(self, history: bytes, token: int) -> bytes:
        """An n-gram model remembers a few tokens. A digest stands for all that a network read."""
        history += token.to_bytes(4)
        if order := self._model.order:
            return history[max(0, len(history) - 4 * (order - 1)) :]
        return hashlib.blake2b(history, digest_size=16).digest()


def _text(text: str | bytes) -> str:
    if not isinstance(text, str | bytes):
        raise InputError(f"Expected a text, not {type(text).__name__}.")
    return text.decode() if isinstance(text, bytes) else text
