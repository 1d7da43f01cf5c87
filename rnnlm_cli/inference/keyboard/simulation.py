"""How much typing the suggestions save."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rnnlm_cli.errors import warn
from rnnlm_cli.inference.keyboard.keyboard import Keyboard, Suggestions


@dataclass(frozen=True, kw_only=True)
class TypingReport:
    """What `rnnlm complete --simulate` reports."""

    keystroke_savings: float  # percent
    keystrokes: int
    keystrokes_without_suggestions: int
    words: int
    next_word_hits: float  # percent of words that were suggested before their first key
    median_milliseconds: float  # for one list of suggestions


def simulate(
    keyboard: Keyboard, suggest: Callable[[str], Suggestions], texts: Iterable[str]
) -> TypingReport:
    """Type the sequences key by key. A suggestion is taken as soon as it is right.

    That costs one key.
    """
    model, words = keyboard.model, keyboard.words
    all_keys = saved_keys = word_count = next_word_hits = single_letters = 0
    seconds: list[float] = []
    earlier = ""
    for text in map(model.tokenizer.prepared, texts):
        text = words.as_read(text)
        all_keys += len(text) + 1
        for word in words.whole.finditer(text):
            word_count += 1
            single_letters += bool(words.single.match(word[0]))
            for place in range(*word.span()):
                began = time.perf_counter()
                suggested = dict(suggest(earlier + text[:place]))
                seconds.append(time.perf_counter() - began)
                accepted = words.accept(text[:place], word[0]) if word[0] in suggested else ""
                # Punctuation takes the place of the space that a suggestion has added.
                if not text.startswith(accepted):
                    accepted = accepted.removesuffix(" ")
                if accepted and text.startswith(accepted):
                    saved_keys += len(accepted) - place - 1
                    next_word_hits += place == word.start()
                    break
        if model.mode != "document":
            earlier += text + model.mode.ending
    if single_letters > word_count / 2:
        warn(
            "In a script without spaces, a suggestion is one character, so it saves almost no "
            "keys. Judge the model by its next-word hits."
        )
    return TypingReport(
        keystroke_savings=100 * saved_keys / all_keys,
        keystrokes=all_keys - saved_keys,
        keystrokes_without_suggestions=all_keys,
        words=word_count,
        next_word_hits=100 * next_word_hits / max(1, word_count),
        median_milliseconds=1000 * statistics.median(seconds or [0]),
    )
