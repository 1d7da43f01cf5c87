"""How a model's own text is written, so that it can be given other texts in the same way."""

import functools
import re
from collections.abc import Callable

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.letter_case import lowered, small_i_of, uppered
from rnnlm_cli.text.tokenizers.unfinished.words import WordSplitter
from rnnlm_cli.text.word_ends import has_word_spaces

_STRAY_SHARE = 0.005  # of the letters: a text with fewer in one case does not use that case


class Style:
    def __init__(self, model: LanguageModel) -> None:
        self.sample = _sampled_text(model)
        self.spaced = not WordSplitter(model.tokenizer).unspaced or has_word_spaces(self.sample)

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
