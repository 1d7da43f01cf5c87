"""Word error rates, or character error rates for a text without spaces."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from rapidfuzz.distance import Levenshtein

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.texts import trained_share_of
from rnnlm_cli.text.letter_case import folded
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.word_ends import has_word_spaces, is_chinese_or_japanese, is_punctuation

_RESAMPLES = 2000
_BETWEEN_WORDS = re.compile(r"[—…，。、]|--|\.\.\.")  # often with no space beside them


def counts_characters(texts: list[str]) -> bool:
    text = "\n".join(texts[:1000])
    if not is_unspaced("".join(text.split())):
        return False
    return any(map(is_chinese_or_japanese, text)) or not has_word_spaces(text)


def units(text: str, unspaced: bool) -> list[str]:
    return list(text.replace(" ", "")) if unspaced else text.split()


def as_compared(text: str, unspaced: bool) -> str:
    """Without letter case and the punctuation around words, since neither is spoken."""
    text = _BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFC", folded(text)))
    marks = "".join(filter(is_punctuation, set(text)))
    words = []
    for word in units(text, unspaced):
        is_signed_or_fraction = re.match(r"[-.]\d", word)
        words.append(word.rstrip(marks) if is_signed_or_fraction else word.strip(marks))
    return " ".join(filter(None, words))


def trained_share(model: LanguageModel, references: Iterable[str]) -> float | None:
    """Of the references, the share that the model was trained on. None if it cannot be told."""
    counter = trained_share_of(model)
    list(counter.watch([[text for text in references if text]]))
    return counter.share


def exact_errors(texts: list[str], references: list[str]) -> tuple[int, int, str]:
    """The errors, the units of the references, and their name. Case and punctuation count."""
    unspaced = counts_characters(references) or counts_characters(texts)
    rights = [units(reference, unspaced) for reference in references]
    errors = sum(map(Levenshtein.distance, rights, (units(text, unspaced) for text in texts)))
    return errors, sum(map(len, rights)), "character" if unspaced else "word"


class ErrorRates:
    """Over all the references. `has_reference` marks the utterances that count."""

    def __init__(
        self, utterances: Iterable[str], references: dict[str, str], texts: list[str]
    ) -> None:
        """`texts` are some that the recogniser wrote. Words count if both sides have them."""
        heard = list(dict.fromkeys(utterances))
        if references.keys().isdisjoint(heard):
            raise InputError(
                f"No id is in both the input ({min(heard)}...) and the references "
                f"({min(references)}...). References are lines of `id words`."
            )
        unheard = sorted(references.keys() - set(heard))
        if unheard:
            raise InputError(
                f"{len(unheard):,} of the {len(references):,} references have no hypothesis or "
                f"clip, so the error rates would leave them out: {some_of(unheard)}. Add them to "
                "the input, or remove their lines from the references."
            )
        self._unspaced = counts_characters(list(references.values())) or counts_characters(texts)
        self._references = {id_: self.units(text) for id_, text in references.items()}
        if not any(self._references.values()):
            raise InputError("The references have ids but no words. Give lines of `id words`.")
        unjudged = sorted(set(heard) - references.keys())
        if unjudged:
            warn(f"These have no reference, so the error rates omit them: {some_of(unjudged)}.")
        self.has_reference = np.array([utterance in references for utterance in heard])
        self._lengths = np.array([len(self._references.get(utterance, [])) for utterance in heard])

    def units(self, text: str) -> list[str]:
        return as_compared(text, self._unspaced).split()

    def errors(self, utterance: str, text: str) -> int:
        if utterance not in self._references:
            return 0
        return Levenshtein.distance(self._references[utterance], self.units(text))

    def _rate(self, errors: Floats) -> float:
        return float(100 * errors.sum() / self._lengths.sum())

    def report(self, before: Floats, after: Floats | None, oracle: Floats) -> dict[str, object]:
        """From the errors of each utterance, in the order in which they were first named.

        `after` is None where there is no fair figure.
        """
        low, high = [None, None] if after is None else self._interval(after - before)
        return {
            "wer_before": self._rate(before),
            "wer_after": None if after is None else self._rate(after),
            "wer_oracle": self._rate(oracle),
            "wer_change": None if after is None else self._rate(after - before),
            "wer_change_low": low,
            "wer_change_high": high,
            "unit": "character" if self._unspaced else "word",
        }

    def _interval(self, changes: Floats) -> list[float] | list[None]:
        """The middle 95% of the change in rate, when utterances are drawn with replacement."""
        changes = changes[self.has_reference]
        lengths = self._lengths[self.has_reference]
        if len(changes) < 2:
            return [None, None]
        random = np.random.default_rng(0)
        rates = []
        for _ in range(_RESAMPLES):
            drawn = random.integers(len(changes), size=len(changes))
            rates.append(100 * changes[drawn].sum() / max(1, lengths[drawn].sum()))
        return np.percentile(rates, [2.5, 97.5]).tolist()
