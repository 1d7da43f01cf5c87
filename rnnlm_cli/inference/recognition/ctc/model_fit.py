"""Whether the labels write the model's script and letter case, going by what the model samples."""

import re
from collections.abc import Callable

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.tokenizers.unfinished.letters import LetterSplitter

_FOREIGN_SHARE = 0.98
_STRAY_SHARE = 0.005  # of the letters: a text with fewer in one case does not use that case
_CHANGE_CASE: dict[str, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper}


def letter_splitter(model: LanguageModel, labels: Labels, watcher: Watcher) -> LetterSplitter:
    """What turns the labels' text into the model's tokens. It tells the user of any mismatch."""
    model_text = _sampled_text(model)
    _warn_of_other_script(model_text, labels)
    case = None if model.tokenizer.lowercase else _case_to_read_in(model_text, labels, watcher)
    splitter = LetterSplitter(model.tokenizer, labels.alphabet, _CHANGE_CASE[case] if case else str)
    if splitter.spaced and not labels.unspaced and " " not in labels.alphabet:
        warn("No label separates words, so each clip is one word. Name one with --separator.")
    if splitter.finds_words:
        watcher.note("The model knows whole words, so text is cut into the longest that fit.")
    return splitter


def _sampled_text(model: LanguageModel) -> str:
    """The names of tokens that the model samples, except for bytes and markers."""
    try:
        items = list(generate(model, Prompt(model, ""), Sampling(count=64, max_tokens=12), seed=0))
    except InputError:  # it has nothing to write
        return ""
    names = []
    for item in items:
        if isinstance(item, Sample):
            names += [model.tokenizer.tokens[token] for token in item.ids]
    return "".join(name for name in names if not re.fullmatch(r"<.+>|\[.+\]", name))


def _warn_of_other_script(model_text: str, labels: Labels) -> None:
    letters = "".join(letter for letter in model_text.casefold() if letter.isalpha())
    lacking = labels.lacking(letters)
    if sum(letter in lacking for letter in letters) > _FOREIGN_SHARE * len(letters):
        warn(
            f"The model writes letters that the labels lack, such as {letters[:8]!r}, so "
            "it seems to be for another language. Name the right one with --model."
        )


def _case_to_read_in(model_text: str, labels: Labels, watcher: Watcher) -> str | None:
    """None if the model can read the labels' text as it is."""
    label_cases = _cases(labels.alphabet)
    model_cases = _cases(model_text)
    if labels.unspaced or not label_cases or not model_cases:
        return None
    if set(model_cases) == set(label_cases):
        return None
    if len(model_cases) == 2:
        warn(
            f"The labels have only {label_cases[0]} case, and the model was trained on both cases, "
            "so it judges them poorly. Train it with --lowercase, on text without punctuation."
        )
    else:
        watcher.note(
            f"The model knows only {model_cases[0]} case, so it reads the labels' text in that "
            "case."
        )
    return model_cases[0]


def _cases(text: str) -> list[str]:
    """The letter cases that a text uses, the commonest first."""
    counts = {"upper": sum(map(str.isupper, text)), "lower": sum(map(str.islower, text))}
    used = [case for case, count in counts.items() if count > _STRAY_SHARE * sum(counts.values())]
    return sorted(used, key=lambda case: -counts[case])
