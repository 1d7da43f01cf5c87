"""A tree of token sequences. Hypotheses with a common prefix share the model's steps for it."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.recognition.rescore import UNKNOWN_WORD_NATS
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State

_KEPT_NUMBERS = 16_000_000  # older predictions are dropped, and made again if they are needed
_MOST_KEPT = 4000
_BATCH_NUMBERS = 1_000_000
_TINY = 1e-37  # about the least that 32 bits hold


class Context:
    """Some tokens. It costs no step of the model until `Contexts.compute` is asked for it."""

    __slots__ = ("after", "before", "children", "log_prob", "parent", "probs", "token", "total")
    before: State  # the model's state before it reads `token`...
    after: State  # ...and after
    log_prob: float  # of all the tokens, with each <unk> charged as one word of the many unknown
    total: float  # of `probs`

    def __init__(self, token: int, parent: "Context | None") -> None:
        self.token, self.children = token, dict[int, Context]()
        self.parent = parent  # only until `log_prob` is known, so that the past can be freed
        self.probs: Floats | None = None  # of the next token, in the order of their spelling

    def then(self, tokens: Iterable[int]) -> "Context":
        context = self
        for token in tokens:
            if (child := context.children.get(token)) is None:
                child = context.children[token] = Context(token, context)
            context = child
        return context

    def log_mass(self, span: slice) -> float:
        """Of the next token being any of those."""
        assert self.probs is not None
        few = span.stop - span.start < 40  # which Python adds up sooner than numpy does
        mass = sum(self.probs[span].tolist()) if few else float(self.probs[span].sum())
        return math.log(mass / self.total + _TINY)


class Contexts:
    def __init__(self, model: LanguageModel) -> None:
        self._model, size = model, len(model.tokenizer)
        spelt = model.tokenizer.spellings.tokens
        self._order = np.append(spelt, np.setdiff1d(np.arange(size), spelt))
        self._places = self._order.argsort().tolist()
        self._predicted: deque[Context] = deque()
        self._most, self._batch = min(_MOST_KEPT, _KEPT_NUMBERS // size), 1 + _BATCH_NUMBERS // size

    def root(self) -> Context:
        self._predicted.clear()
        root = Context(self._model.start(), None)
        root.before, root.log_prob = self._model.empty_state(), 0.0
        return root

    def compute(self, wanted: Iterable[tuple[Context, bool]]) -> None:
        """Each context's `log_prob`, and with True its `probs`, in as few batches as can be."""
        while len(self._predicted) > self._most:
            self._predicted.popleft().probs = None
        while waiting := {pair: need for pair in wanted if (need := self._first_need(*pair))}:
            needs, wanted = list(dict.fromkeys(waiting.values())), waiting
            for first in range(0, len(needs), self._batch):
                self._predict(needs[first : first + self._batch])

    def _first_need(self, context: Context, with_probs: bool) -> Context | None:
        """Goes as far as it can without the model. Returns the context whose prediction lacks."""
        path, known = [], context
        while known.parent:
            path.append(known)
            known = known.parent
        for child in reversed(path):
            if known.probs is None:
                return known
            place = self._places[child.token]
            child.log_prob = known.log_prob + known.log_mass(slice(place, place + 1))
            if child.token == self._model.tokenizer.unk:
                child.log_prob -= UNKNOWN_WORD_NATS
            child.before, child.parent, known = known.after, None, child
        return context if with_probs and context.probs is None else None

    def _predict(self, contexts: list[Context]) -> None:
        model, inputs = self._model, np.array([[context.token for context in contexts]])
        logits, state = model.predict(inputs, model.join([context.before for context in contexts]))
        for column, context in enumerate(contexts):
            row = logits[column].take(self._order).astype(np.float32, copy=False)
            if not model.order:  # an ARPA file's numbers count as they are, as in `score`
                row -= row.max()
            context.probs = np.exp(row, out=row)
            context.total = 1.0 if model.order else float(row.sum())
            context.after = model.select(state, np.array([column]))
        self._predicted += contexts
