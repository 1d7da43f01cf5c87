"""A tree of token sequences. Hypotheses with a common prefix share the model's steps for it."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.recognition.model_fit import LEAST_UNK_LOG_PROB
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State

_KEPT_NUMBERS = 16_000_000  # older predictions are dropped, and made again if they are needed
_MOST_KEPT = 4000
_BATCH_NUMBERS = 1_000_000
_FEW_NUMBERS = 40  # which Python adds up sooner than numpy does
_TINY = 1e-37  # about the least that 32 bits hold


class Context:
    """Some tokens. It costs no step of the model until `Contexts.compute` is asked for it."""

    __slots__ = ("after", "before", "children", "log_prob", "parent", "probs", "token", "total")
    before: State  # the model's state before it reads `token`
    after: State  # its state after that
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
        if span.stop - span.start < _FEW_NUMBERS:
            probability = sum(self.probs[span].tolist())
        else:
            probability = float(self.probs[span].sum())
        return math.log(probability / self.total + _TINY)


class Contexts:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        vocab_size = len(model.tokenizer)
        spelt = model.tokenizer.spellings.tokens
        # The order of `Context.probs`. The tokens that have no spelling come last.
        self._token_order = np.append(spelt, np.setdiff1d(np.arange(vocab_size), spelt))
        self._index_of_token = self._token_order.argsort().tolist()
        self._with_probs: deque[Context] = deque()  # the oldest first
        self._most_kept = min(_MOST_KEPT, _KEPT_NUMBERS // vocab_size)
        self._batch_size = 1 + _BATCH_NUMBERS // vocab_size

    def root(self) -> Context:
        self._with_probs.clear()
        root = Context(self._model.start(), None)
        root.before = self._model.empty_state()
        root.log_prob = 0.0
        return root

    def compute(self, wanted: list[tuple[Context, bool]]) -> None:
        """Each context's `log_prob`, and with True its `probs`, in as few batches as can be."""
        while len(self._with_probs) > self._most_kept:
            self._with_probs.popleft().probs = None
        while wanted:
            needs = {}
            for request in wanted:
                need = self._first_need(*request)
                if need is not None:
                    needs[request] = need
            distinct = list(dict.fromkeys(needs.values()))
            for first in range(0, len(distinct), self._batch_size):
                self._predict(distinct[first : first + self._batch_size])
            wanted = list(needs)

    def _first_need(self, context: Context, with_probs: bool) -> Context | None:
        """Goes as far as it can without the model. Returns the context whose prediction lacks."""
        unscored = []
        known = context
        while known.parent:
            unscored.append(known)
            known = known.parent
        for child in reversed(unscored):
            if known.probs is None:
                return known
            index = self._index_of_token[child.token]
            log_prob = known.log_prob_of_next(slice(index, index + 1))
            if child.token == self._model.tokenizer.unk:
                log_prob = max(log_prob, LEAST_UNK_LOG_PROB)
            child.log_prob = known.log_prob + log_prob
            child.before = known.after
            child.parent = None
            known = child
        return context if with_probs and context.probs is None else None

    def _predict(self, contexts: list[Context]) -> None:
        model = self._model
        inputs = np.array([[context.token for context in contexts]])
        logits, state = model.predict(inputs, model.join([context.before for context in contexts]))
        for column, context in enumerate(contexts):
            row = logits[column].take(self._token_order).astype(np.float32, copy=False)
            if model.order:  # an ARPA file's numbers count as they are, as in `score`
                context.probs = np.exp(row, out=row)
                context.total = 1.0
            else:
                row -= row.max()
                context.probs = np.exp(row, out=row)
                context.total = float(row.sum())
            context.after = model.select(state, np.array([column]))
        self._with_probs += contexts
