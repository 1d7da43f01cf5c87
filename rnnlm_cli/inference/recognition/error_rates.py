"""Word error rates, or character error rates for a script without spaces."""

import numpy as np
from rapidfuzz.distance import Levenshtein

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.inference.recognition.nbest import Hypothesis
from rnnlm_cli.text.normalise import is_unspaced


def counts_characters(texts: list[str]) -> bool:
    """Chinese often comes segmented, and still counts by the character."""
    return is_unspaced("".join(texts[:1000]).replace(" ", ""))


def units(text: str, unspaced: bool) -> list[str]:
    return list(text.replace(" ", "")) if unspaced else text.split()


class Judge:
    """Error rates, over the utterances that have both hypotheses and a reference."""

    def __init__(self, hypotheses: list[Hypothesis], references: dict[str, str]) -> None:
        heard = {h.utterance for h in hypotheses}
        if not heard & references.keys():
            raise InputError(
                f"No id is in both the list ({min(heard)}...) and the references "
                f"({min(references)}...). References are lines of `id words`."
            )
        for ids, lack in [
            (heard - set(references), "reference"),
            (set(references) - heard, "hypothesis"),
        ]:
            if ids:
                warn(f"These have no {lack}, so the error rates omit them: {some_of(sorted(ids))}.")
        unspaced = counts_characters(list(references.values()))
        self.unit = "character" if unspaced else "word"
        truth = {
            u: units(text.casefold(), unspaced) for u, text in references.items() if u in heard
        }
        self._length = max(1, sum(map(len, truth.values())))
        self.errors = np.array(
            [
                Levenshtein.distance(truth[h.utterance], units(h.text.casefold(), unspaced))
                if h.utterance in truth
                else 0.0
                for h in hypotheses
            ]
        )

    def rate(self, chosen: Ids) -> float:
        return float(100 * self.errors[chosen].sum() / self._length)
