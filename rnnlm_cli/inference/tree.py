"""A tree of token sequences, for searches. Sequences that begin alike share the model's steps.

The open end of a prompt, word completion, `decode` and `choose` all grow such a tree.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.models.interface import LanguageModel, State

TINY = 1e-37  # about the least probability that 32 bits hold
_LEAST_LOG_PROB = math.log(TINY)
_KEPT_NUMBERS = 16_000_000  # older predictions are dropped, and made again if they are needed
_MOST_KEPT = 4000
_BATCH_NUMBERS = 1_000_000
Column = tuple[State, int]  # the state of a batch, and a place in it


class Bookmark(NamedTuple):
    """A place in a text: the input that comes next, and the state before it."""

    input: int
    state: State


class Context:
    """Some tokens. It costs no step of the model until `Tree.compute` is asked for it."""

    __slots__ = ("after", "before", "children", "log_prob", "next_log_probs", "parent", "token")
    before: Column  # the model's state before it reads `token`
    after: Column  # its state after that
    log_prob: float  # of all the tokens after the root

    def __init__(self, token: int, parent: "Context | None") -> None:
        self.token = token
        self.children: dict[int, Context] = {}
        self.parent = parent  # only until `log_prob` is known, so that the past can be freed
        self.next_log_probs: Floats | None = None  # `[vocab]`

    def then(self, tokens: Iterable[int]) -> "Context":
        context = self
        for token in tokens:
            child = context.children.get(token)
            if child is None:
                child = Context(token, context)
                context.children[token] = child
            context = child
        return context

    def log_prob_of_any(self, tokens: Ids) -> float:
        """Of the next token being one of those."""
        assert self.next_log_probs is not None
        if len(tokens) == 1:  # the usual case, and far quicker than a sum
            return max(self.next_log_probs.item(tokens.item()), _LEAST_LOG_PROB)
        return math.log(float(np.add.reduce(np.exp(self.next_log_probs[tokens]))) + TINY)


class Tree:
    def __init__(
        self, model: LanguageModel, normalises: bool = True, least_unk: float = TINY
    ) -> None:
        """Without `normalises`, logits count as log probabilities. `least_unk` is a probability."""
        self._model = model
        self._normalises = normalises
        self._least_log_probs = {model.tokenizer.unk: math.log(least_unk)}
        self._predicted: deque[Context] = deque()  # those with `next_log_probs`, the oldest first
        self.most_kept = min(_MOST_KEPT, _KEPT_NUMBERS // len(model.tokenizer))
        self._batch_size = 1 + _BATCH_NUMBERS // len(model.tokenizer)

    def root(self, start: Bookmark | None = None) -> Context:
        root = Context(start.input if start else self._model.start(), None)
        root.before = (start.state if start else self._model.empty_state(), 0)
        root.log_prob = 0.0
        return root

    def next_log_probs(self, contexts: list[Context]) -> Floats:
        """`[contexts, vocab]`"""
        self.compute([(context, True) for context in contexts])
        return np.array([context.next_log_probs for context in contexts])

    def compute(self, wanted: list[tuple[Context, bool]]) -> None:
        """Each context's `log_prob`, and with True its `next_log_probs`, in the fewest batches."""
        while len(self._predicted) > self.most_kept:
            self._predicted.popleft().next_log_probs = None
        while wanted:
            needs = {}
            for request in wanted:
                need = self.first_need(*request)
                if need is not None:
                    needs[request] = need
            distinct = list(dict.fromkeys(needs.values()))
            for first in range(0, len(distinct), self._batch_size):
                self._predict(distinct[first : first + self._batch_size])
            wanted = list(needs)

    def first_need(self, context: Context, with_next: bool) -> Context | None:
        """Goes as far as it can without the model. Returns the context whose prediction lacks."""
        if context.next_log_probs is not None:
            return None
        unscored = []
        known = context
        while known.parent:
            unscored.append(known)
            known = known.parent
        for child in reversed(unscored):
            if known.next_log_probs is None:
                return known
            least = self._least_log_probs.get(child.token, _LEAST_LOG_PROB)
            child.log_prob = known.log_prob + max(known.next_log_probs.item(child.token), least)
            child.before = known.after
            child.parent = None
            known = child
        return context if with_next else None

    def _predict(self, contexts: list[Context]) -> None:
        model = self._model
        by_batch: dict[int, list[Context]] = {}  # that holds their state. Most share a few
        for context in contexts:
            by_batch.setdefault(id(context.before[0]), []).append(context)
        contexts = []
        states = []
        for group in by_batch.values():
            columns = np.array([context.before[1] for context in group])
            states.append(model.select(group[0].before[0], columns))
            contexts += group
        inputs = np.array([[context.token for context in contexts]])
        logits, state = model.predict(inputs, model.join(states))
        logits = logits.astype(np.float32, copy=False)
        log_probs = log_softmax(logits) if self._normalises else logits
        for column, context in enumerate(contexts):
            context.next_log_probs = log_probs[column]
            context.after = (state, column)
        self._predicted += contexts
