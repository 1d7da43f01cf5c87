"""How a model's own text is written, and the one check that a recogniser's text fits it.

That text is refused if another explanation of it is far likelier: that its letters are random, or
that the labels should be read in another way.
"""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import Sample, generate
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.labels import Labels
from rnnlm_cli.recognition.prefixes import Prefixes
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.normalise import folded, has_word_spaces, lowered, small_i_of, uppered
from rnnlm_cli.text.tokenizers.unfinished import reads_spaces

_STRAY_SHARE = 0.005  # of the letters: a text with fewer in one case does not use that case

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


class Style:
    def __init__(self, model: LanguageModel) -> None:
        self.sample = _sampled_text(model)
        self.spaced = reads_spaces(model.tokenizer) or has_word_spaces(self.sample)

    def case_for(self, written: str) -> Callable[[str], str]:
        """What gives a text like `written` the model's usual case, unless both use the same."""
        model_cases = _cases(self.sample)
        if not model_cases or set(model_cases) == set(_cases(written)):
            return str
        return functools.partial(model_cases[0], small_i=small_i_of(self.sample))


def _sampled_text(model: LanguageModel) -> str:
    """What the model writes, except for bytes and markers."""
    try:
        items = list(generate(model, Prompt(model, ""), Sampling(count=24, max_tokens=40), seed=0))
    except InputError:  # it has nothing to write
        return ""
    tokenizer = model.tokenizer
    text = b""
    for item in items:
        if isinstance(item, Sample):
            for token in item.ids:
                is_marker = re.fullmatch(r"<.+>|\[.+\]", tokenizer.tokens[token])
                text += b"\n" if is_marker else tokenizer.spelling(token)
            text += b"\n"
    return text.decode(errors="ignore")


def _cases(text: str) -> list[Callable[..., str]]:
    """The letter cases that a text uses, the commonest first."""
    counts = {uppered: sum(map(str.isupper, text)), lowered: sum(map(str.islower, text))}
    used = [case for case, count in counts.items() if count > _STRAY_SHARE * sum(counts.values())]
    return sorted(used, key=lambda case: -counts[case])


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
        root = self._prefixes.root()
        beginnings = [self._prefixes.then(root, text + " ") for text in texts]
        self._prefixes.score(beginnings)
        gains = [beginning.log_prob for beginning in beginnings]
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
