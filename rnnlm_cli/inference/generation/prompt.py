"""A prompt as the ids that a model reads, and its continuation as text.

A prompt may stop inside a token: after "unbel", the model would have written " unbelievable" as
one. So the last word is not cut into tokens. Instead, every way to spell it is tried.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.errors import some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State
from rnnlm_cli.text.normalise import normalised_prompt
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer, Encoded

STEP_BACK_BYTES = 48  # in a longer word, the earlier tokens are taken as they are
# Of the ways to spell the same letters, only the likeliest are followed.
_MOST_WAYS, _LEAST_LOG_RATIO = 8, -12.0


@dataclass(frozen=True)
class Sample:
    """A generated text."""

    text: str  # the prompt as typed, and its continuation
    tokens: int  # how many were generated, <eos> included, but not those that only spell the prompt
    log10_prob: float  # the model's own, untempered, of its tokens, given that it begins so
    ids: tuple[int, ...]
    finished: bool = False  # whether it ended by itself, and was not cut off by `max_tokens`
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


class Prompt:
    """Only the last sequence of a prompt bears on what follows it, except in a stream."""

    def __init__(
        self,
        model: LanguageModel,
        typed: str,
        *,
        step_back: str = "subwords",
        after: Bookmark | None = None,
    ) -> None:
        """`step_back` is over "nothing", over "subwords" and unknown words, or over all "words".

        With `after`, the first character of `typed` and all before it have already been read.
        """
        self._model, self.typed, tokenizer = model, typed, model.tokenizer
        text = normalised_prompt(typed)
        at_line_start = not text.rpartition("\n")[2]
        spaced = text[-1:].isspace() and not at_line_start
        self.unfinished = b""  # what the next tokens must agree with
        self.ends_in_unknown = False
        # A word's token begins with a space, even where the text needs none.
        needless = at_line_start or (spaced and tokenizer.kind == "word" and step_back != "words")
        self._needless_space = b" " * (needless and tokenizer.marks_line_start)
        if tokenizer.kind == "char":
            if text.endswith(" ") and tokenizer.encode([" "]).oov.any():
                text = text.rstrip(" ")  # this model knows no spaces
        elif spaced and not needless and (tokenizer.kind != "bpe" or text.endswith(" ")):
            text, self.unfinished = text[:-1], b" "
        self._texts = text.split("\n\n" if model.sequence == "paragraph" else "\n")
        self._texts = [text] if model.sequence == "document" else self._texts
        self._forgets = model.sequence != "stream" and any(self._texts[:-1])
        if model.sequence != "stream" and (len(self._texts) > 1 or not after):
            self._texts, after = [self._texts[-1].lstrip("\n")], None
        self._encoded = tokenizer.encode(self._texts)
        self._first = first = len(tokenizer.encode([text[0]]).ids) - 1 if after else 0
        self._stop = len(self._encoded.ids) - 1
        if step_back != "nothing" and tokenizer.kind != "char" and not needless:
            self._step_back(self._encoded, first, step_back == "words")
        self._from = after or Bookmark(model.start(), None)
        self.inputs: Ids = np.append(self._from.input, self._encoded.ids[first : self._stop])

    def _step_back(self, encoded: Encoded, first: int, over_known_words: bool) -> None:
        """Move the tokens of the last word, with the spaces before it, into `unfinished`."""
        tokenizer, stop, unfinished = self._model.tokenizer, self._stop, self.unfinished
        if tokenizer.kind != "bpe":
            if unfinished or stop == first or encoded.lengths[-1] == 1:
                return
            if not (word := tokenizer.prepared(self._texts[-1].split()[-1])):  # <s> or </s>
                return
            stop -= len(tokenizer.look_up([word])[0])
            if tokenizer.kind == "word" and not (over_known_words or encoded.oov[stop]):
                return
            unfinished = f" {word}".encode(errors="replace")
            if not tokenizer.spellings.can_begin_with(unfinished):
                self.ends_in_unknown = True
                return
            if tokenizer.kind == "piece" and len(unfinished) > STEP_BACK_BYTES:
                stop, unfinished = self._stop, b""
        while tokenizer.kind != "word" and stop > first and len(unfinished) < STEP_BACK_BYTES:
            token = tokenizer.spellings.by_token.get(int(encoded.ids[stop - 1]), b"\n")
            if token.endswith(b"\n") or (unfinished.startswith(b" ") and token.strip(b" ")):
                break
            stop, unfinished = stop - 1, token + unfinished
        self._stop, self.unfinished = stop, unfinished

    def warn_of_what_is_lost(self) -> None:
        model, encoded = self._model, self._encoded
        if self._forgets:
            warn(
                f"This model reads each {model.sequence} on its own, so it sees only the last "
                f"{model.sequence} of the prompt."
            )
        oov = encoded.oov.copy()
        oov[: self._first] = oov[self._stop :] = False
        lacking = map(model.tokenizer.pieces_lacking, self._texts, encoded.rows(oov))
        if unknown := list(map(repr, dict.fromkeys(itertools.chain.from_iterable(lacking)))):
            warn(f"Not in the vocabulary, so read as <unk>: {some_of(unknown)}")

    def read(self) -> tuple[Floats, State]:
        """The `[1, vocab]` logits and the state, before the unfinished part."""
        return self._model.predict(self.inputs[:, None], self._from.state)

    def bookmark(self) -> Bookmark:
        if len(self.inputs) == 1:
            return self._from
        _, state = self._model.predict(self.inputs[:-1, None], self._from.state)
        return Bookmark(int(self.inputs[-1]), state)

    @cached_property
    def openings(self) -> Openings:
        """Spell the unfinished part from left to right, in every likely way."""
        model = self._model
        logits, state = self.read()
        if not self.unfinished:
            return Openings(log_softmax(logits), state, [self._needless_space])
        spellings = model.tokenizer.spellings
        # The ways that reach each byte: their log probability, last token, and state before it.
        arriving: dict[int, list[tuple[float, int, State]]] = defaultdict(list)
        rows, states, shown, scores = [], [], [], [0.0]
        for offset in range(len(self.unfinished) + 1):
            if offset:
                if not (ways := sorted(arriving[offset], key=lambda way: -way[0])[:_MOST_WAYS]):
                    continue
                ways = [way for way in ways if way[0] >= ways[0][0] + _LEAST_LOG_RATIO]
                scores, tokens, before = map(list, zip(*ways, strict=True))
                logits, state = model.predict(np.array([tokens]), model.join(before))
            log_probs = log_softmax(logits) + np.array(scores, logits.dtype)[:, None]
            if rest := self.unfinished[offset:]:
                for column in range(len(scores)):
                    own = model.select(state, np.array([column]))
                    for token in spellings.beginnings_of(rest):
                        way = float(log_probs[column, token]), token, own
                        arriving[offset + len(spellings.by_token[token])].append(way)
                if not len(longer := spellings.extending(rest)):
                    continue
                agreeing = log_probs[:, longer]
                log_probs.fill(-np.inf)
                log_probs[:, longer] = agreeing
            rows.append(log_probs)
            states.append(state)
            shown += [rest] * len(scores)
        joint = np.concatenate(rows)
        return Openings(log_softmax(joint.ravel()).reshape(joint.shape), model.join(states), shown)


class Continuation:
    """Spells out the tokens that follow a prompt."""

    def __init__(self, model: LanguageModel, prompt: Prompt, final: int | None) -> None:
        self.ids: list[int] = []
        self.parts = [prompt.typed]
        self._final, self._label = final, model.label
        self._detokenizer = Detokenizer(model.tokenizer, at_line_start=False)

    @property
    def ended(self) -> bool:
        return self.ids[-1:] == [self._final]

    def push(self, token: int, shown: bytes = b"") -> None:
        self.ids.append(token)
        self.parts.append("" if token == self._final else self._detokenizer.push(token, shown))

    def sample(self, log_prob: float) -> Sample:
        log10_prob = float(log_prob / np.log(10))
        return Sample(
            "".join(self.parts), len(self.ids), log10_prob, tuple(self.ids), self.ended, self._label
        )
