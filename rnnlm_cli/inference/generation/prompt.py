"""A prompt as the ids that a model reads, and the ways to go on from it.

The end of a prompt may be the beginning of a token. That open end is not cut into tokens. Instead,
every likely way to spell it is tried.
"""

import itertools
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.errors import some_of, warn
from rnnlm_cli.inference.tree import Bookmark, Context, Tree
from rnnlm_cli.models.interface import LanguageModel, State
from rnnlm_cli.text.normalise import normalised_prompt
from rnnlm_cli.text.tokenizers.unfinished import split_prompt

# Of the ways to spell the same letters, only the likeliest are followed.
_MOST_WAYS = 8
_MOST_NATS_BEHIND = 12.0


class Openings(NamedTuple):
    """The ways to go on from a prompt: one for each list of tokens that fits inside it."""

    log_probs: Floats  # `[ways, vocab]`, of the way and then the token. They sum to 1 together
    ways: list[Context]
    shown: list[bytes]  # the beginning of each way's next token, which the prompt already shows


class Prompt:
    """Only the last sequence of a prompt bears on what follows it, except in a stream.

    A model that recalls reads them all.
    """

    def __init__(
        self,
        model: LanguageModel,
        typed: str,
        *,
        opens_word: bool = True,
        after: Bookmark | None = None,
    ) -> None:
        """With `after`, the first character of `typed` and all before it have already been read."""
        self._model = model
        self.typed = typed
        self._forgets_sequences = False
        text = normalised_prompt(typed).translate(model.tokenizer.known_quotes)
        sequences = model.mode.sequences_of_prompt(text)
        goes_on_from_bookmark = after is not None and len(sequences) == 1
        if model.mode.restarts and model.recalls:
            first = sequences[:1] if after else []  # it begins with the character before the text
            rest = [sequence.lstrip("\n") for sequence in sequences[len(first) :]]
            sequences = [*first, *filter(None, rest[:-1]), *rest[-1:]]
        elif model.mode.restarts and not goes_on_from_bookmark:
            self._forgets_sequences = any(sequences[:-1])
            sequences = [sequences[-1].lstrip("\n")]
            after = None
        self._split = split_prompt(
            model.tokenizer, sequences, opens_word, skip_first=after is not None
        )
        self.open_end = self._split.open_end  # what the next tokens must agree with
        self._start = after or Bookmark(model.start(), model.empty_state())
        self.inputs: Ids = np.append(self._start.input, self._split.final)
        self.tree = Tree(model)

    def warn_of_what_is_lost(self) -> None:
        if self._forgets_sequences:
            sequence = self._model.mode
            warn(
                f"This model reads each {sequence} on its own, so it sees only the last "
                f"{sequence} of the prompt."
            )
        self.warn_of_unknown()

    def warn_of_unknown(self) -> None:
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
        """Spell the open end from left to right, in every likely way."""
        spellings = self._model.tokenizer.spellings
        ways_to: dict[int, list[Context]] = defaultdict(list)  # by the number of bytes they spell
        ways_to[0] = [self.tree.root(self.bookmark())]
        rows: list[Floats] = []
        open_ways: list[Context] = []
        shown: list[bytes] = []
        for offset in range(len(self.open_end) + 1):
            if not ways_to[offset]:
                continue
            ways = self._likeliest(ways_to[offset])
            log_probs = self.tree.next_log_probs(ways)
            log_probs += [[way.log_prob] for way in ways]
            rest = self.open_end[offset:]
            if rest:
                # A token that fits inside the rest gives a longer way.
                for way, token in itertools.product(ways, spellings.beginnings_of(rest)):
                    ways_to[offset + len(spellings.by_token[token])].append(way.then([token]))
                # A token that goes beyond the rest can be the first new token.
                longer = spellings.extending(rest)
                if not len(longer):
                    continue
                log_probs = _keeping_only(longer, log_probs)
            rows.append(log_probs)
            open_ways += ways
            shown += [rest or self._split.implied_space] * len(ways)
        joint = np.concatenate(rows)
        return Openings(log_softmax(joint.ravel()).reshape(joint.shape), open_ways, shown)

    def _likeliest(self, ways: list[Context]) -> list[Context]:
        self.tree.compute([(way, False) for way in ways])
        ways = sorted(ways, key=lambda way: -way.log_prob)[:_MOST_WAYS]
        return [way for way in ways if way.log_prob >= ways[0].log_prob - _MOST_NATS_BEHIND]


def _keeping_only(tokens: Ids, log_probs: Floats) -> Floats:
    kept = np.full_like(log_probs, -np.inf)
    kept[:, tokens] = log_probs[:, tokens]
    return kept


def split_off_last_line(model: LanguageModel, typed: str) -> tuple[Prompt, str]:
    """The earlier lines of a prompt, and the normalised text of its last line."""
    earlier, line_end, last_line = normalised_prompt(typed).rpartition("\n")
    earlier_lines = Prompt(model, earlier + line_end, opens_word=False)
    earlier_lines.warn_of_what_is_lost()
    return earlier_lines, last_line
