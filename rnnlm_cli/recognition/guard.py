"""The one check that a model and a recogniser's labels fit.

The recogniser's text is refused if another explanation of it is far likelier: that its letters
are random, or that the labels should be read in another way.
"""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.recognition.ctc.inputs.labels import Labels
from rnnlm_cli.recognition.tree.prefixes import Prefixes
from rnnlm_cli.text.letter_case import folded

TRIAL_TEXTS = 20  # are enough to judge by
_TRIAL_CHARACTERS = 200  # of each
_FOR_NAMES_NATS = 60  # by which honest text may lose to random letters: it may be all names
_FOR_CHANCE_NATS = 10  # by which it may lose to other labels
_REAL_TEXT_NATS = 4  # by which their text must also beat random letters
_FEWEST_BLANKS = 0.1  # of a path. Usually, a blank follows almost every letter
_BLANK_NATS = 2.6  # with fewer, each one that another reading has speaks for it
_SMALL_ALPHABET = 28
_LARGE_ALPHABET = 2**16
_FIRST_OF_LARGE_ALPHABETS = "\u0800"  # the scripts of South and East Asia come after this


class Guard:
    def __init__(self, prefixes: Prefixes, model_sample: str) -> None:
        self._prefixes = prefixes
        self._usual_characters = {" ", *model_sample}

    def gains_nats(self, texts: Sequence[str]) -> list[float]:
        """How much better than a blind guess at each character the model predicts each text.

        For English, a guess costs 4.8 bits a character. A model of one page of English needs about
        4, and a model of German about 5.5.
        """
        texts = ["".join(filter(self._shows_language, text[:_TRIAL_CHARACTERS])) for text in texts]
        alphabet_size = max(_SMALL_ALPHABET, len(set(folded("".join(texts)))))
        gains = self._prefixes.log_probs_of_beginnings(texts)
        for index, text in enumerate(texts):
            for character in text:
                is_of_large_alphabet = character >= _FIRST_OF_LARGE_ALPHABETS
                gains[index] += math.log(_LARGE_ALPHABET if is_of_large_alphabet else alphabet_size)
        return gains

    def _shows_language(self, character: str) -> bool:
        """Digits and punctuation do not, unless the model is used to them."""
        return character in self._usual_characters or unicodedata.category(character)[0] in "LM"

    def require_language(self, gain_nats: float, example: str) -> None:
        if gain_nats < -_FOR_NAMES_NATS:
            raise InputError(
                f"The model predicts the recogniser's text ({example[:40]!r}) worse than a blind "
                "guess does. It is for another language, it learnt from too little text, or the "
                "recogniser's labels are wrong. Name a model of text like the speech with --model."
            )

    def require_fit(self, labels: Labels, paths: list[Ids]) -> None:
        """A path has the likeliest label of each frame of a clip, with repeats merged."""
        texts = [labels.text_of(path) for path in paths]
        gain = sum(self.gains_nats(texts))
        wins = np.bincount(np.concatenate(paths), minlength=len(labels.texts))
        readings = labels.with_other_blank(int(wins.argmax()))
        if gain < 0:
            readings += labels.shifted()

        best_gain = max(_REAL_TEXT_NATS, gain + _FOR_CHANCE_NATS)
        lacks_blanks = wins[labels.blank] < _FEWEST_BLANKS * wins.sum()
        if lacks_blanks and not labels.blank_is_listed:  # its column was only our guess
            best_gain = gain
        advice = ""
        for other, remedy in readings:
            other_texts = [other.text_of(path) for path in paths]
            if other_texts == texts and labels.blank_is_listed:
                continue  # another label that writes nothing serves as the blank, as in fairseq
            more_blanks = wins[other.blank] - wins[labels.blank] if lacks_blanks else 0
            other_gain = sum(self.gains_nats(other_texts)) + _BLANK_NATS * more_blanks
            if other_gain > best_gain:
                best_gain = other_gain
                advice = f"Read in another way, they say {other_texts[0][:40]!r}. {remedy}"
        if advice:
            raise InputError(
                f"The labels or the blank do not fit the scores, which now say {texts[0][:40]!r}. "
                + advice
            )
        self.require_language(gain, texts[0])
