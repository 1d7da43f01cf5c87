"""A model queried a word at a time, as someone else's decoder needs it.

A `State` is a value that can be pickled and shared, so it is not part of a `Tree`. And a step asks
the model about one token, which for an n-gram model is far quicker than to predict them all.
"""

import hashlib
import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import split_off_last_line
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.normalise import normalise, normalised_prompt
from rnnlm_cli.text.tokenizers.unfinished import Split, Splitter, reads_spaces

_BATCH = 256
_TOKEN_BYTES = 4


class _Place(NamedTuple):
    """Just after a token. The model reads it only when the next one is asked about."""

    token: int
    state_before: Any  # the model's
    log_prob: float
    history: bytes  # equal for places after which the model predicts the same


@dataclass(frozen=True, slots=True, repr=False)
class State:
    """What a model remembers of a sentence so far. It never changes, and has no public fields."""

    _fingerprint: int  # of the model
    _history: bytes
    _open_text: str  # the end of the text, whose tokens may change when more text comes
    _at_start: bool  # whether the open text begins the line
    # The place after the last final token, and then one after each token of the open text.
    _places: tuple[_Place, ...] = field(compare=False)

    def __repr__(self) -> str:
        return f"<State {self._history.hex()[-12:]}>"


@dataclass
class _Move:
    """One word on its way through the model."""

    tokens: list[int]  # to be scored
    log_prob: float
    # What the next State is made of. The oldest places drop out as new ones are added.
    places: deque[_Place]
    open_text: str = ""
    at_start: bool = False


class WordStepper:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._tokenizer = model.tokenizer
        self._splitter = Splitter(model.tokenizer, reads_spaces(model.tokenizer))
        self._fingerprint = model.fingerprint()

    def start(self, prompt: str) -> State:
        earlier_lines, last_line = split_off_last_line(self._model, _as_text(prompt))
        history = self._model.memory_mark
        for token in earlier_lines.inputs.tolist():
            history = self._history_after(history, token)
        token, model_state = earlier_lines.bookmark()
        place = _Place(token, model_state, 0.0, history)
        line_start = State(self._fingerprint, history, "", _at_start=True, _places=(place,))
        ((_, state),) = self.advance([line_start], [last_line])
        return state

    def advance(self, states: Sequence[State], words: Sequence[str]) -> list[tuple[float, State]]:
        moves = []
        for state, word in zip(states, words, strict=True):
            self._require_own(state)
            moves.append(self._word_move(state, _as_text(word)))
        for first in range(0, len(moves), _BATCH):
            self._score(moves[first : first + _BATCH])
        return [(move.log_prob / math.log(10), self._state_after(move)) for move in moves]

    def finish(self, state: State) -> float:
        self._require_own(state)
        move = self._end_move(state)
        self._score([move])
        return move.log_prob / math.log(10)

    def word_scores(self, sentence: str) -> list[float]:
        text = self._tokenizer.prepared(normalise(_as_text(sentence)))
        word_pattern = r"\s*\S+" if self._splitter.spaced else r"\s*\S"
        state = self.start("")
        scores = []
        for word in re.findall(word_pattern, text):
            ((score, state),) = self.advance([state], [word])
            scores.append(score)
        return [*scores, self.finish(state)]

    def owns(self, state: State) -> bool:
        return isinstance(state, State) and state._fingerprint == self._fingerprint

    def _require_own(self, state: State) -> None:
        if not isinstance(state, State):
            raise InputError(f"Expected a state from start or advance, not {type(state).__name__}.")
        if not self.owns(state):
            raise InputError(
                "This state belongs to another model. Get one from this model's start."
            )

    def _end_move(self, state: State) -> _Move:
        return _Move([self._tokenizer.eos], 0.0, deque(state._places, maxlen=1))

    def _word_move(self, state: State, word: str) -> _Move:
        splitter = self._splitter
        # In a text without spaces, a word is any piece of it, so a space at its end counts.
        word = normalise(word) if splitter.spaced else normalised_prompt(word)
        if "\n" in word:
            raise InputError(
                f"{word[:40]!r} has a line break. Give one line, and any lines before it to start."
            )
        if self._tokenizer.has_marker(word, "</s>") and len(word.split()) == 1:  # as in KenLM
            return self._end_move(state)
        word = self._tokenizer.prepared(word)
        if not word:
            return _Move([], 0.0, deque(state._places), state._open_text, state._at_start)
        if splitter.spaced:
            text = word if state._at_start or word[0].isspace() else " " + word
        else:
            text = normalised_prompt(state._open_text + word)
        if splitter.words_end_tokens:
            move = _move_to(Split(splitter.tokens(text, state._at_start), "", []), state)
        else:
            move = _move_to(splitter.split(text, state._at_start), state)
        # An unknown character may join an <unk> of the open text, and so add no token.
        may_be_unknown = self._tokenizer.unk in move.tokens or state._open_text
        if may_be_unknown and self._model.scores_spellings:
            move.log_prob += self._spellings_log_prob(text, state._at_start)
            move.log_prob -= self._spellings_log_prob(state._open_text, state._at_start)
        return move

    def _spellings_log_prob(self, text: str, at_start: bool) -> float:
        pieces = self._splitter.unknown_pieces(text, at_start)
        return sum(map(self._model.tokenizer.spelling_log_prob, pieces))

    def _score(self, moves: list[_Move]) -> None:
        """The first token of every move at once, then the second, and so on."""
        model = self._model
        for time in range(max(len(move.tokens) for move in moves)):
            moves = [move for move in moves if len(move.tokens) > time]
            inputs = np.array([[move.places[-1].token for move in moves]])
            targets = np.array([[move.tokens[time] for move in moves]])
            state = model.join([move.places[-1].state_before for move in moves])
            log_probs, state = model.score(inputs, targets, state)
            for column, log_prob in enumerate(log_probs[0].tolist()):
                move = moves[column]
                token = move.tokens[time]
                column_state = model.select(state, np.array([column]))
                history = self._history_after(move.places[-1].history, token)
                move.places.append(_Place(token, column_state, log_prob, history))
                move.log_prob += log_prob

    def _state_after(self, move: _Move) -> State:
        history = move.places[-1].history
        return State(self._fingerprint, history, move.open_text, move.at_start, tuple(move.places))

    def _history_after(self, history: bytes, token: int) -> bytes:
        """An n-gram model remembers a few tokens. A digest stands for all that a network read."""
        history += token.to_bytes(_TOKEN_BYTES)
        if self._model.order:
            remembered_bytes = _TOKEN_BYTES * (self._model.order - 1)
            return history[max(0, len(history) - remembered_bytes) :]
        return hashlib.blake2b(history, digest_size=16).digest()


def _move_to(split: Split, state: State) -> _Move:
    """Open tokens that have not changed keep their scores. The others' scores are taken back."""
    tokens = split.final + split.open_tokens
    open_places = state._places[1:]
    unchanged = 0
    for token, place in zip(tokens, open_places, strict=False):
        if token != place.token:
            break
        unchanged += 1
    return _Move(
        tokens=tokens[unchanged:],
        log_prob=-sum(place.log_prob for place in open_places[unchanged:]),
        places=deque(state._places[: 1 + unchanged], maxlen=1 + len(split.open_tokens)),
        open_text=split.open_text,
        at_start=state._at_start and not split.final,
    )


def _as_text(text: str | bytes) -> str:
    if not isinstance(text, str | bytes):
        raise InputError(f"Expected a text, not {type(text).__name__}.")
    return text.decode() if isinstance(text, bytes) else text
