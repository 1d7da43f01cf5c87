"""From letters to the model's tokens, and what the unknown ones pay for their spelling."""

import functools
from collections.abc import Callable

from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.tokenizers.unfinished.letters import CACHED_TEXTS, LetterSplitter


class SpellingSplitter(LetterSplitter):
    def __init__(
        self, model: LanguageModel, alphabet: str, change_case: Callable[[str], str]
    ) -> None:
        super().__init__(model.tokenizer, alphabet, change_case)
        self._spelling_cost = model.spelling_cost
        self.spelling_log_prob: Callable[[str], float] = functools.lru_cache(CACHED_TEXTS)(
            self._spelling_log_prob
        )

    def waive_spellings(self) -> None:
        """An unknown token then costs only its <unk>, as it does in KenLM."""
        self.spelling_log_prob = lambda open_text: 0.0

    def _spelling_log_prob(self, open_text: str) -> float:
        """Of all the unknown tokens in the open end of a text."""
        if self._tokenizer.kind == "word":
            text = " ".join(self._words(open_text))
        else:
            text = self._prepared(open_text)
        return sum(map(self._spelling_cost.log_prob, self._tokenizer.unknown_pieces(text)))
