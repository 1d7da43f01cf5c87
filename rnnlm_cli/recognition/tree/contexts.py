"""A tree of token sequences. Hypotheses with a common prefix share the model's steps for it."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.generation.prompt import Bookmark
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State

_KEPT_NUMBERS = 16_000_000  # older predictions are dropped, and made again if they are needed
_MOST_KEPT = 4000
_BATCH_NUMBERS = 1_000_000
# A model with a closed vocabulary gives <unk> next to nothing, but speech still has unknown words.
LEAST_UNK_LOG_PROB = math.log(1e-5)
TINY = 1e-37  # about the least that 32 bits hold
Column = tuple[State, int]  # the state of a batch, and a place in it


class Context:
    """Some tokens. It costs no step of the model until `Contexts.compute` is asked for it."""

    __slots__ = ("after", "before", "children", "log_prob", "parent", "probs", "token", "total")
    before: Column  # the model's state before it reads `token`
    after: Column  # its state after that
    log_prob: float  # of all the tokens
    total: float  # of `probs`

    def __init__(self, token: int, parent: "Context | None") -> None:
        self.token = token
        self.children: dict[int, Context] = {}
        self.parent = parent  # only until `log_prob` is known, so that the past can be freed
        self.probs: Floats | None = None  # of the next token, in the order of their spelling

    def then(self, tokens: Iterable[int]) -> "Context":
        context = self
        for token in tokens:
            child = context.children.get(token)
            if child is None:
                child = Context(token, context)
                context.children[token] = child
            context = child
        return context

    def log_prob_of_next(self, span: slice) -> float:
        """Of the next token being any of those in that span of `probs`."""
        assert self.probs is not None
        if span.stop - span.start == 1:  # the usual case, and far quicker than a sum
            probability = self.probs.item(span.start)
        else:
            probability = float(np.add.reduce(self.probs[span]))
        return math.log(probability / self.total + TINY)


class Contexts:
    def __init__(self, model: LanguageModel, least_unk_log_prob: float = -math.inf) -> None:
        self.model = model
        self._least_unk_log_prob = least_unk_log_prob
        vocab_size = len(model.tokenizer)
        spelt = model.tokenizer.spellings.tokens
        # The order of `Context.probs`. The tokens that have no spelling come last.
        self._token_order = np.append(spelt, np.delete(np.arange(vocab_size), spelt))
        self.index_of_token = self._token_order.argsort().tolist()
        self._with_probs: deque[Context] = deque()  # the oldest first
        self.most_kept = min(_MOST_KEPT, _KEPT_NUMBERS // vocab_size)
        self._batch_size = 1 + _BATCH_NUMBERS // vocab_size

    def root(self, start: Bookmark | None = None) -> Context:
        token, state = start or (self.model.start(), None)
        root = Context(token, None)
        root.before = (self.model.empty_state() if state is None else state, 0)
        root.log_prob = 0.0
        return root

    def compute(self, wanted: list[tuple[Context, bool]]) -> None:
        """Each context's `log_prob`, and with True its `probs`, in as few batches as can be."""
        while len(self._with_probs) > self.most_kept:
            self._with_probs.popleft().probs = None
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

    def first_need(self, context: Context, with_probs: bool) -> Context | None:
        """Goes as far as it can without the model. Returns the context whose prediction lacks."""
        if context.probs is not None:
            return None
        unscored = []
        known = context
        while known.parent:
            unscored.append(known)
            known = known.parent
        for child in reversed(unscored):
            if known.probs is None:
                return known
            index = self.index_of_token[child.token]
            log_prob = known.log_prob_of_next(slice(index, index + 1))
            if child.token == self.model.tokenizer.unk:
                log_prob = max(log_prob, self._least_unk_log_prob)
            child.log_prob = known.log_prob + log_prob
            child.before = known.after
            child.parent = None
            known = child
        return context if with_probs and context.probs is None else None

    def _predict(self, contexts: list[Context]) -> None:
        model = self.model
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
        probs = logits.take(self._token_order, axis=1).astype(np.float32, copy=False)
        if model.order:  # an ARPA file's numbers count as they are, as in `score`
            np.exp(probs, out=probs)
            totals = np.ones(len(probs))
        else:
            probs -= probs.max(1, keepdims=True)
            totals = np.exp(probs, out=probs).sum(1)
        for column, (context, total) in enumerate(zip(contexts, totals.tolist(), strict=True)):
            context.probs, context.total = probs[column], total
            context.after = (state, column)
        self._with_probs += contexts
