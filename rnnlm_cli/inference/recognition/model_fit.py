"""Whether a model suits what a recogniser writes: its script, its letter case and its language."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.inference.recognition.error_rates import counts_characters, units
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling

# A model with a closed vocabulary gives <unk> next to nothing, but speech still has unknown words.
LEAST_UNK_LOG_PROB = math.log(1e-5)
_FOREIGN_SHARE = 0.98
_STRAY_SHARE = 0.005  # of the letters: a text with fewer in one case does not use that case
_CAPITALISED_SHARE = 0.02  # of the words; ordinary prose has five times as many
_CHANGE_CASE: dict[str, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper}
_FEWEST_WORDS = 15  # fewer may all be names or noise
_FEWEST_CHARACTERS = 150  # wrong labels may write no spaces, and so few words
_ONE_NAME_CHARACTERS = 12
_MOST_NAME_LETTERS = 25
_CLEAR_LOSS_NATS = 30.0
_NAME_LETTER_NATS = 1.2  # lost to a blind guess by a foreign name; jumbled labels lose twice that
_UNKNOWN_SIGN_NATS = 15
_SMALL_ALPHABET = 28
_LARGE_ALPHABET = 2**16
_FIRST_OF_LARGE_ALPHABETS = "\u0800"  # the scripts of South and East Asia come after this
_OTHER_MODEL = "Name another with --model, or train one on text like the speech."


def case_for_model(
    model: LanguageModel, written: str, watcher: Watcher, shows_every_case: bool = True
) -> Callable[[str], str]:
    """What puts the recogniser's text in the model's letter case. Refuses a model that cannot fit.

    `written` holds the recogniser's labels, or else some of its text. A short text may lack
    capitals by chance, and then `shows_every_case` is false.
    """
    model_text = _sampled_text(model)
    _require_same_script(model_text, written)
    written_cases = _cases(written)
    model_cases = _cases(model_text)
    if model.tokenizer.lowercase or counts_characters([written]):
        return str
    if not written_cases or not model_cases or set(model_cases) == set(written_cases):
        return str
    if shows_every_case and len(model_cases) == 2 and _has_capitalised_words(model_text):
        raise InputError(
            f"The recogniser writes only {written_cases[0]} case, and the model was trained on "
            "both cases, so it would add errors. Train it with --lowercase, on text without "
            "punctuation."
        )
    if written_cases != model_cases[:1]:
        watcher.note(f"The model reads the recogniser's text in {model_cases[0]} case.")
    return _CHANGE_CASE[model_cases[0]]


def require_known_letters(model: LanguageModel, letters: str) -> None:
    """The candidates of a map must share a script and a letter case with the model."""
    model_text = _sampled_text(model)
    scripts, model_scripts = (
        {_script(letter) for letter in set(text) if letter.isalpha()}
        for text in (letters, model_text)
    )
    cases, model_cases = _cases(letters), _cases(model_text)
    example = f"The model writes text such as {model_text.strip()[:30]!r}, and the map's candidates"
    if scripts and model_scripts and not scripts & model_scripts:
        raise InputError(f"{example} are in another script. Name another model with --model.")
    shares_a_case = not (cases and model_cases) or set(cases) & set(model_cases)
    if not (shares_a_case or model.tokenizer.lowercase):
        raise InputError(
            f"{example} are all in {cases[0]} case. Write the map in the model's letter case, or "
            "train with --lowercase."
        )


def _sampled_text(model: LanguageModel) -> str:
    """What the model writes, except for bytes and markers."""
    try:
        items = list(generate(model, Prompt(model, ""), Sampling(count=64, max_tokens=12), seed=0))
    except InputError:  # it has nothing to write
        return ""
    tokenizer = model.tokenizer
    text = b""
    for item in items:
        if isinstance(item, Sample):
            for token in item.ids:
                is_marker = re.fullmatch(r"<.+>|\[.+\]", tokenizer.tokens[token])
                text += b" " if is_marker else tokenizer.spelling(token)
            text += b" "
    return text.decode(errors="ignore")


def _require_same_script(model_text: str, written: str) -> None:
    scripts = {_script(letter) for letter in set(written) if letter.isalpha()}
    writes_bytes = any(unicodedata.category(letter) == "Cs" for letter in set(written))
    if writes_bytes or not scripts:
        return
    letters = [letter for letter in model_text if letter.isalpha()]
    foreign = [letter for letter in letters if _script(letter) not in scripts]
    if len(foreign) > _FOREIGN_SHARE * len(letters):
        raise InputError(
            f"The model writes {''.join(foreign[:8])!r}, in a script that the recogniser does not "
            f"write, so it is for another language. {_OTHER_MODEL}"
        )


def _script(letter: str) -> str:
    """Such as LATIN, CYRILLIC or CJK."""
    return unicodedata.name(letter, "").partition(" ")[0]


def _cases(text: str) -> list[str]:
    """The letter cases that a text uses, the commonest first."""
    counts = {"upper": sum(map(str.isupper, text)), "lower": sum(map(str.islower, text))}
    used = [case for case, count in counts.items() if count > _STRAY_SHARE * sum(counts.values())]
    return sorted(used, key=lambda case: -counts[case])


def _has_capitalised_words(text: str) -> bool:
    """A lone capital, such as the N that stands for a number in PTB, is not such a word."""
    words = text.split()
    return sum(len(_cases(word)) == 2 for word in words) > _CAPITALISED_SHARE * len(words)


class Trial(NamedTuple):
    """A text that the recogniser wrote, and the model's log probability of it, without <eos>."""

    text: str
    log_prob: float


def gain_nats(trials: Sequence[Trial]) -> float:
    """How much better than a blind guess at each character the model predicts the texts.

    For English, a guess costs 4.8 bits a character. A model of one page of English needs about 4,
    and a model of German about 5.5.
    """
    text = " ".join(trial.text for trial in trials)
    alphabet_size = max(_SMALL_ALPHABET, len(set(text.casefold())))
    guess_nats = 0.0
    for character in text:
        is_of_large_alphabet = character >= _FIRST_OF_LARGE_ALPHABETS
        guess_nats += math.log(_LARGE_ALPHABET if is_of_large_alphabet else alphabet_size)
    return guess_nats + sum(trial.log_prob for trial in trials)


def _allowed_loss_nats(text: str) -> float:
    """A short text may be all names, numbers or initials, which no model predicts well."""
    if len(text) <= _ONE_NAME_CHARACTERS:
        return math.inf
    is_short = len(units(text, counts_characters([text]))) < _FEWEST_WORDS
    if not is_short or len(text) >= _FEWEST_CHARACTERS:
        return _CLEAR_LOSS_NATS
    characters = text.replace("'", "").replace(" ", "")
    letters = sum(c.isalpha() and c < _FIRST_OF_LARGE_ALPHABETS for c in characters)
    for_names = min(letters, _MOST_NAME_LETTERS) * _NAME_LETTER_NATS
    return _CLEAR_LOSS_NATS + for_names + (len(characters) - letters) * _UNKNOWN_SIGN_NATS


def require_same_language(trials: Sequence[Trial], other_cause: str = "") -> None:
    """A model of the right language predicts the letters better than a blind guess does."""
    text = " ".join(trial.text for trial in trials)
    if gain_nats(trials) < -_allowed_loss_nats(text):
        raise InputError(
            f"The model predicts the recogniser's text ({text[:40]!r}...) worse than a blind guess "
            "does, so it would add errors. It is for another language, or it learnt from too "
            f"little text. {_OTHER_MODEL} {other_cause}".rstrip()
        )
