"""The most that a text can score with each of many candidates, from one step of the model.

A candidate is no likelier than all the tokens together that begin as its first token does.
"""

import functools

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.recognition.tree.contexts import TINY, Contexts
from rnnlm_cli.recognition.tree.prefixes import Prefix
from rnnlm_cli.text.tokenizers.unfinished.letters import LetterSplitter

_CACHED_LISTS = 5000


class Bounds:
    def __init__(self, contexts: Contexts, splitter: LetterSplitter) -> None:
        self._contexts = contexts
        self._splitter = splitter
        self._tokenizer = contexts.model.tokenizer
        self._spans = functools.lru_cache(_CACHED_LISTS)(self._spans_anew)
        self._joining = functools.lru_cache(_CACHED_LISTS)(self._joining_anew)

    def log_probs(self, prefixes: list[Prefix], texts: tuple[str, ...]) -> Floats:
        """`[prefixes, texts]`. Each prefix ends where a word does."""
        ends = [prefix.context.then(prefix.split.open_tokens) for prefix in prefixes]
        self._contexts.compute([(end, True) for end in ends])
        most = np.empty((len(prefixes), len(texts)))
        for row, (prefix, end) in enumerate(zip(prefixes, ends, strict=True)):
            assert end.probs is not None
            open_text = prefix.split.open_text
            starts, stops = self._spans(texts, prefix.at_start and not open_text)
            probs = end.probs[starts].astype(np.float64)
            for column in np.flatnonzero(stops - starts > 1):
                probs[column] = end.probs[starts[column] : stops[column]].sum()
            most[row] = np.log(probs / end.total + TINY) + end.log_prob + prefix.spelling_log_prob
            if open_text:
                most[row, self._joining(open_text[-1], texts)] = np.inf
        return most

    def _spans_anew(self, texts: tuple[str, ...], at_start: bool) -> tuple[Ids, Ids]:
        """Where in a context's `probs` those tokens are, for each text."""
        spellings = self._tokenizer.spellings
        spans = []
        for text in texts:
            token = self._splitter.first_token(text, at_start) if text else None
            if token is None:
                spans.append((0, len(self._tokenizer)))
            elif self._splitter.spaced or token not in spellings.by_token:
                index = self._contexts.index_of_token[token]
                spans.append((index, index + 1))
            else:  # the next candidate may join this token
                span = spellings.span(spellings.by_token[token])
                spans.append((span.start, span.stop))
        starts, stops = np.array(spans).T
        return starts, stops

    def _joining_anew(self, last_letter: str, texts: tuple[str, ...]) -> Mask:
        """The texts that may join the last token before them. For those, there is no bound."""
        pairs = (self._tokenizer.prepared(last_letter + text[:1]) for text in texts)
        return np.array(
            [len(pair) < 2 or pair in self._tokenizer.pairs_in_tokens for pair in pairs]
        )
