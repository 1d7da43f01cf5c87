"""From the labels' text to the model's tokens, and what the unknown ones pay for their spelling."""

import functools

from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.model_fit import case_for_model
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.tokenizers.unfinished.letters import LetterSplitter

_CACHED_TEXTS = 100_000


class LabelSplitter(LetterSplitter):
    def __init__(self, model: LanguageModel, labels: Labels, watcher: Watcher) -> None:
        change_case = case_for_model(model, labels.alphabet, watcher)
        super().__init__(model.tokenizer, labels.alphabet, change_case)
        self._spelling_cost = model.spelling_cost
        self.spelling_log_prob = functools.lru_cache(_CACHED_TEXTS)(self._spelling_log_prob)
        if self.spaced and not labels.unspaced and " " not in labels.alphabet:
            warn("No label separates words, so each clip is one word. Name one with --separator.")
        if self.finds_words:
            watcher.note("The model knows whole words, so text is cut into the longest that fit.")

    def _spelling_log_prob(self, open_text: str) -> float:
        """Of all the unknown tokens in the open end of a text."""
        if self._tokenizer.kind == "word":
            text = " ".join(self._words(open_text))
        else:
            text = self._prepared(open_text)
        return sum(map(self._spelling_cost.log_prob, self._tokenizer.unknown_pieces(text)))
