"""A prompt as the ids that a model reads, and its continuation as text.

The end of a prompt may be the beginning of a token. That open end is not cut into tokens. Instead,
every likely way to spell it is tried.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.errors import some_of, warn
from rnnlm_cli.models.interface import LanguageModel, State
from rnnlm_cli.text.normalise import normalised_prompt
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer
from rnnlm_cli.text.tokenizers.unfinished.prompts import OpenWord, split_prompt

# Of the ways to spell the same letters, only the likeliest are followed.
_MOST_WAYS = 8
_MOST_NATS_BEHIND = 12.0


@dataclass(frozen=True)
class Sample:
    """A generated text."""

    text: str  # the prompt as typed, and its continuation
    tokens: int  # how many were generated, <eos> included, but not those that only spell the prompt
    log10_prob: float  # the model's own, untempered, of its tokens, given that it begins so
    ids: tuple[int, ...]
    finished: bool  # whether it ended by itself, and was not cut off by `max_tokens`
    label: str | None = None


class Bookmark(NamedTuple):
    """A place in a text: the input that comes next, and the state before it."""

    input: int
    state: State


class Openings(NamedTuple):
    """The ways to go on from a prompt: one for each list of tokens that fits inside it."""

    log_probs: Floats  # `[ways, vocab]`, of the way and then the token. They sum to 1 together
    state: State  # a column for each way
    shown: list[bytes]  # the beginning of each way's next token, which the prompt already shows


class _Way(NamedTuple):
    """Some tokens that spell a beginning of the open end."""

    log_prob: float
    last_token: int
    state: State  # before the last token


class Prompt:
    """Only the last sequence of a prompt bears on what follows it, except in a stream."""

    def __init__(
        self,
        model: LanguageModel,
        typed: str,
        *,
        open_word: OpenWord = "subwords",
        after: Bookmark | None = None,
    ) -> None:
        """With `after`, the first character of `typed` and all before it have already been read."""
        self._model = model
        self.typed = typed
        self._forgets_sequences = False
        text = normalised_prompt(typed).translate(model.tokenizer.known_quotes)
        sequences = model.mode.sequences_of_prompt(text)
        goes_on_from_bookmark = after is not None and len(sequences) == 1
        if model.mode.restarts and not goes_on_from_bookmark:
            self._forgets_sequences = any(sequences[:-1])
            sequences = [sequences[-1].lstrip("\n")]
            after = None
        self._split = split_prompt(
            model.tokenizer, sequences, open_word, skip_first=after is not None
        )
        self.open_end = self._split.open_end  # what the next tokens must agree with
        self.ends_in_unknown = self._split.ends_in_unknown
        self._start = after or Bookmark(model.start(), None)
        self.inputs: Ids = np.append(self._start.input, self._split.final)

    def warn_of_what_is_lost(self) -> None:
        if self._forgets_sequences:
            sequence = self._model.mode
            warn(
                f"This model reads each {sequence} on its own, so it sees only the last "
                f"{sequence} of the prompt."
            )
        if self._split.unknown:
            unknown = [repr(piece) for piece in self._split.unknown]
            warn(f"Not in the vocabulary, so read as <unk>: {some_of(unknown)}")

    def read(self) -> tuple[Floats, State]:
        """The `[1, vocab]` logits and the state, before the open end."""
        return self._model.predict(self.inputs[:, None], self._start.state)

    def bookmark(self) -> Bookmark:
        """The place before the open end."""
        if len(self.inputs) == 1:
            return self._start
        _, state = self._model.predict(self.inputs[:-1, None], self._start.state)
        return Bookmark(int(self.inputs[-1]), state)

    @cached_property
    def openings(self) -> Openings:
        logits, state = self.read()
        if not self.open_end:
            return Openings(log_softmax(logits), state, [self._split.implied_space])
        return _spell(self._model, self.open_end, log_softmax(logits), state)


def _spell(model: LanguageModel, open_end: bytes, log_probs: Floats, state: State) -> Openings:
    """Spell the open end from left to right, in every likely way.

    `log_probs` and `state` are the model's before the open end, and then at each later offset.
    """
    spellings = model.tokenizer.spellings
    ways_to: dict[int, list[_Way]] = defaultdict(list)  # by the number of bytes that they spell
    rows: list[Floats] = []
    states: list[State] = []
    shown: list[bytes] = []
    for offset in range(len(open_end) + 1):
        if offset > 0:
            if not ways_to[offset]:
                continue
            log_probs, state = _follow_likeliest(model, ways_to[offset])
        rest = open_end[offset:]
        if rest:
            # A token that fits inside the rest gives a longer way.
            fitting = spellings.beginnings_of(rest)
            for column in range(len(log_probs)):
                column_state = model.select(state, np.array([column]))
                for token in fitting:
                    way = _Way(float(log_probs[column, token]), token, column_state)
                    ways_to[offset + len(spellings.by_token[token])].append(way)
            # A token that goes beyond the rest can be the first new token.
            longer = spellings.extending(rest)
            if not len(longer):
                continue
            log_probs = _keeping_only(longer, log_probs)
        rows.append(log_probs)
        states.append(state)
        shown += [rest] * len(log_probs)
    joint = np.concatenate(rows)
    return Openings(log_softmax(joint.ravel()).reshape(joint.shape), model.join(states), shown)


def _follow_likeliest(model: LanguageModel, ways: list[_Way]) -> tuple[Floats, State]:
    """The `[ways, vocab]` log probabilities of a way and then a token, and the state between."""
    ways = sorted(ways, key=lambda way: -way.log_prob)[:_MOST_WAYS]
    least_log_prob = ways[0].log_prob - _MOST_NATS_BEHIND
    ways = [way for way in ways if way.log_prob >= least_log_prob]
    inputs = np.array([[way.last_token for way in ways]])
    logits, state = model.predict(inputs, model.join([way.state for way in ways]))
    way_log_probs = np.array([way.log_prob for way in ways], logits.dtype)
    return log_softmax(logits) + way_log_probs[:, None], state


def _keeping_only(tokens: Ids, log_probs: Floats) -> Floats:
    kept = np.full_like(log_probs, -np.inf)
    kept[:, tokens] = log_probs[:, tokens]
    return kept


class Continuation:
    """Spells out the tokens that follow a prompt."""

    def __init__(self, model: LanguageModel, prompt: Prompt, end_token: int | None) -> None:
        self.ids: list[int] = []
        self.parts = [prompt.typed]
        self._end_token = end_token
        self._label = model.labels.chosen
        self._detokenizer = Detokenizer(model.tokenizer, at_line_start=False)

    def push(self, token: int, shown: bytes = b"") -> None:
        """`shown` is the beginning of the token that the prompt already shows."""
        self.ids.append(token)
        self.parts.append("" if token == self._end_token else self._detokenizer.push(token, shown))

    def sample(self, log_prob: float) -> Sample:
        return Sample(
            text="".join(self.parts),
            tokens=len(self.ids),
            log10_prob=float(log_prob / np.log(10)),
            ids=tuple(self.ids),
            finished=self._end_token in self.ids[-1:],
            label=self._label,
        )
