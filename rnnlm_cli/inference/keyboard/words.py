"""What a word is to a keyboard, which words it lists, and how a chosen one goes into the text."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

import regex

from rnnlm_cli.inference.keyboard.slips import Typed
from rnnlm_cli.text.normalise import UNSPACED, folded, lowered, small_i_of, uppered
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

LONGEST_WORD = 60  # characters
_JOINERS = "'’\u200c\u200d"  # inside a word, these belong to it
_SPARE_CANDIDATES = 30  # beyond those that are asked for
_LETTER = r"[\p{L}\p{N}\p{M}]"
_ENDS_A_PHRASE = regex.compile(
    rf"(?:[\p{{Term}}\p{{So}}\ufe0f]|[^\s\p{{Ps}}\p{{Pd}}][\p{{Pe}}\p{{Pf}}\"'…%])(?<![{UNSPACED}])\Z"
)
# In a block list: a remark, a separator, or a count or rank beside a word.
_BETWEEN_ENTRIES = regex.compile(r"#[^\n]*|[\n\t,;，；、]| [0-9]+(?=\s|$)|(?<!\S)[0-9]+[.)]? ")
_DISGUISED = regex.compile(r"[$*@]|!\p{L}")  # such as a$$. No suggestion has those signs
_NEEDS_NO_SPACE_BEFORE = regex.compile(r"[ \t\p{Term}\p{Pe}\p{Pf}…'-]|\"(?![\p{L}\p{N}])")


class Words:
    """A word is a run of letters and digits, with any apostrophes inside it.

    In a script without spaces, each letter is a word, unless the model has learnt spaces there.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._small_i = small_i_of("".join(tokenizer.tokens))
        if isinstance(tokenizer.lowercase, str):
            self._small_i = tokenizer.lowercase
        single = _single_letters(tokenizer)
        self._has_spaces = single != _LETTER
        letter = f"(?:(?!{single}){_LETTER})"
        run = rf"(?!\p{{M}}){letter}(?:[{_JOINERS}]?{letter})*"
        self.single = regex.compile(f"(?={single}){_LETTER}")
        self.whole = regex.compile(f"{self.single.pattern}|{run}")
        self.unfinished = regex.compile(f"{self.single.pattern}|{run}[{_JOINERS}]?")
        self.rest = regex.compile(f"(?:{letter}|[{_JOINERS}])*")

    def begun(self, prompt: str) -> str:
        """The word at the end of a prompt, if more letters may belong to it."""
        end = prompt[-2 * LONGEST_WORD :]
        last = [None, *self.unfinished.finditer(end)][-1]
        return last[0] if last and last.end() == len(end) and not self.single.match(last[0]) else ""

    def may_go_on(self, text: str) -> bool:
        return bool(self.unfinished.fullmatch(text)) and not self.single.match(text)

    def typed(self, begun: str, exact: bool = False) -> Typed:
        return Typed(self.as_read(begun), exact)

    def as_read(self, text: str) -> str:
        """With the letter case and the apostrophes that the model knows."""
        text = unicodedata.normalize("NFC", text).translate(self._tokenizer.known_quotes)
        return self.caseless(text) if self._tokenizer.lowercase else text

    def caseless(self, word: str) -> str:
        return lowered(word, self._small_i)

    def as_typed(self, word: str, begun: str) -> str:
        """With the capitals and the apostrophe that the person has typed."""
        for apostrophe, other in ("'’", "’'"):
            if apostrophe in begun:
                word = word.replace(other, apostrophe)
        if begun.isupper() and sum(map(str.isupper, begun)) > 1:
            return uppered(word, self._small_i)
        if begun[:1].isupper() and not any(map(str.isupper, word)):
            return uppered(word[0], self._small_i) + word[1:]
        return word

    def gap(self, before: str) -> str:
        """The space that a new word needs after punctuation."""
        return " " if self._has_spaces and _ENDS_A_PHRASE.search(before[-2:]) else ""

    def replaced(self, prompt: str, word: str) -> int:
        """How many characters at the end of the prompt the word takes the place of."""
        begun = self.begun(prompt)
        if begun and self.single.match(word):
            return 0
        part = after_apostrophe(begun)
        if part and self.typed(part).weight(word) > self.typed(begun).weight(word):
            return len(part)
        return len(begun)

    def accept(self, prompt: str, word: str, after: str = "") -> str:
        """The prompt when that word has been chosen. `after` is any text after the cursor."""
        replaced = self.replaced(prompt, word)
        before = prompt[: len(prompt) - replaced]
        if self.single.match(word):
            return before + word
        gap = "" if replaced else self.gap(before)
        return before + gap + word + ("" if _NEEDS_NO_SPACE_BEFORE.match(after) else " ")


def after_apostrophe(begun: str) -> str:
    """As éch in l'éch. Empty without an apostrophe, and for an ending such as 's or 'll."""
    _, apostrophe, part = begun.replace("’", "'").rpartition("'")
    return part if apostrophe and len(part) > 2 else ""


def _single_letters(tokenizer: Tokenizer) -> str:
    """A pattern for the letters that are words by themselves."""
    spellings = [each.decode(errors="ignore") for each in tokenizer.spellings.by_token.values()]
    unspaced = regex.compile(f"[{UNSPACED}]")
    if tokenizer.tokens_are_words:
        return "(?!)"
    if sum(bool(unspaced.search(each)) for each in spellings) <= len(spellings) / 2:
        return unspaced.pattern
    if tokenizer.tokens_are_characters:
        has_spaces = spellings[0] == " "  # the commonest comes first
    else:
        has_spaces = sum(each.startswith(" ") for each in spellings) > len(spellings) / 5
    return "(?!)" if has_spaces else _LETTER


class BlockList:
    """Words and phrases that no suggestion may complete, in any letter case."""

    def __init__(self, words: Words, entries: Iterable[str]) -> None:
        self._words = words
        phrases = _BETWEEN_ENTRIES.split("\n".join(entries))
        phrases = [phrase for phrase in phrases if not _DISGUISED.search(phrase)]
        self._phrases = {tuple(self._parts(phrase)) for phrase in phrases} - {()}
        self._lengths = set(map(len, self._phrases))

    def summary(self) -> str:
        words = sum(len(phrase) == 1 for phrase in self._phrases)
        return f"Blocked words: {words:,}. Blocked phrases: {len(self._phrases) - words:,}."

    def _parts(self, text: str) -> list[str]:
        """Apostrophes separate them, so that "fool" also blocks "fool's"."""
        return self._words.whole.findall(folded(text).replace("'", " "))

    def after(self, before: str) -> Callable[[str], bool]:
        """Whether a word is blocked after that text."""
        if not self._phrases:
            return lambda word: False
        earlier = self._parts(before[-LONGEST_WORD * max(self._lengths) :])

        def is_blocked(word: str) -> bool:
            parts = earlier + self._parts(word)
            return any(
                tuple(parts[:stop][-length:]) in self._phrases
                for stop in range(len(earlier) + 1, len(parts) + 1)
                for length in self._lengths
            )

        return is_blocked


class Found:
    """Words with their scores: a probability, times how well the word fits what was typed.

    Forms that differ only in letter case share one place, and the likeliest of them is shown.
    """

    def __init__(
        self, words: Words, typed: Typed, count: int, is_blocked: Callable[[str], bool]
    ) -> None:
        self._words, self._typed, self._is_blocked = words, typed, is_blocked
        self.count, self.candidates = count, count + _SPARE_CANDIDATES
        self.total = 0.0  # of all that fits, also of what is not listed
        self._scores: dict[str, float] = defaultdict(float)
        self._forms: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._real: set[str] = set()
        self._best_real_score = 0.0

    def add(self, word: str, probability: float, is_doubtful: bool = False) -> None:
        score = probability * self._typed.weight(word)
        self.total += score
        if not score or self._is_blocked(word):
            return
        key = self._words.caseless(word)
        self._scores[key] += score
        self._forms[key][word] += score
        if not is_doubtful:
            self._real.add(key)
            self._best_real_score = max(self._best_real_score, self._scores[key])

    def may_list(self, score: float, is_doubtful: bool) -> bool:
        """A word that may be invented must beat every real one."""
        return not is_doubtful or score > self._best_real_score

    def best(self) -> list[tuple[str, float]]:
        ranked = sorted(self._scores.items(), key=lambda item: (-item[1], item[0]))
        listed = [
            (key, score) for key, score in ranked if self.may_list(score, key not in self._real)
        ]
        return [
            (max(self._forms[key], key=self._forms[key].__getitem__), score)
            for key, score in listed[: self.count]
        ]
