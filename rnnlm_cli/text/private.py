"""Strings that look private: finding them in a text, and putting a placeholder in their place."""

import json
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.text.labels import Labelled, like

PLACEHOLDER = "<private>"
_FILE = "private.json"
_CONTEXT_CHARACTERS = 150
_MOST_CONTEXTS, _MOST_STRINGS = 3, 50_000

_PASSWORD = (
    r"(?u:pass(?:word|wort|phrase|code|wd)|contraseña|mot.de.passe|senha|пароль|密[码碼]"
    r"|パスワード|비밀번호)|_pass|\bpwd?\b"
)
_SECRET = r"(?<![a-z])(?:pin|secret|token|(?:api|secret).?key)"
_QUOTES = "\"'“”‘’«»`"
_IN_PASSWORD = rf"[^\s{_QUOTES},;\u3000-\u9fff\uac00-\uffef]"  # and no Chinese or the like
_ADDRESS = r"[\wÀ-ɏ.+%-]"
_KEY = r"[\w!#$%&*+/@-]"


class _Kind(NamedTuple):
    name: str
    sign: re.Pattern[str]  # which is quick to look for, and is in every text that has one
    pattern: re.Pattern[str]  # its group is the string


def _kind(name: str, sign: str, pattern: str) -> _Kind:
    return _Kind(name, re.compile(sign), re.compile(pattern, re.ASCII | re.VERBOSE | re.IGNORECASE))


_KINDS = [
    _kind(
        "an e-mail address",
        r"@[^\s@.]+\.",
        rf"""(?<!{_ADDRESS}) (
            (?:{_ADDRESS}{{1,64}} ')? {_ADDRESS}{{1,64}} @ {_ADDRESS}{{1,200}} \. [a-z]{{2,}}
        )""",
    ),
    _kind(
        "a card number",
        "[0-9][0-9]{3}",
        r"(?<![\w.]) (\d{4} [ -]\d{4,6} [ -]\d{4,5} (?:[ -]\d{1,4})? | \d{13,19}) (?!\w)",
    ),
    _kind(
        "a bank account",
        "[0-9][0-9]{3}",
        r"\b ([a-z]{2} \d\d (?=[ a-z\d]{0,9} \d{4} [ ]? \d{4}) (?:[ ]?(?-i:[A-Z\d])){11,30}) \b",
    ),
    _kind(
        "a phone number",
        "[0-9][0-9][ ./–-]?[0-9][0-9]",
        r"""(?<![\w+-]) (?<!\d\.) (
            (?: \+\d{1,3} [ .-]? (?:\(\d{1,4}\))? | \(\d{2,5}\) ) (?:[ ./–-]?\d){7,12}
            | 0[1-9] (?:[ ./-]?\d){7,10}
            | (?:1[ .-])? \d{3} [ .–-]\d{2,4} [ .–-]\d{4} | 555-\d{4} | \d{10,12}
            | (?:\d[ ]\d{3}[ ])? \d{3} (?:[ -]\d\d){2,3} (?<=[\d -]{12}) | \d{5}[ ]\d{5}
        ) (?!\w|[.:-]\d)""",
    ),
    _kind(
        "a password",
        "[:=：是为は]| (?:is|was|ist|es|est) |assword|ASSWORD",
        rf"""(?:
            # Any word behind "password:", unless it is code that fetches one.
            pass(?:word|phrase|wd) [{_QUOTES}*]* [ ]* [:=] [\s*]* [{_QUOTES}]?
            (?!none\b|null\b|\w*\.?\w*pass)
            (?=[^\s{_QUOTES}(){{[]{{5,}} (?:[{_QUOTES}]|$|(?<![=,]\s)\s))
            # A word with a digit or a symbol, behind "the password for the router is" or "token:".
            | (?: (?:{_PASSWORD}) (?:[ ][\w-]+){{0,4}}? | {_SECRET} ) [{_QUOTES}* ]*
            (?: [:=：是为は] | (?<=[ ]) (?:is[ ]now|is|was|ist|es|est|to|-) [: ] ) [\s{_QUOTES}*]*
            (?={_IN_PASSWORD}{{0,99}} [\d@#$%&*]) (?![\w.]+[(\[]["'\d])
            # The password in an address.
            | ://[\w.-]*: (?=[^\s/]+@)
        ) ({_IN_PASSWORD}{{3,99}} [\w!#$%&*])""",
    ),
    _kind("a key", "[0-9]", rf"(?<!{_KEY}) (?=[^\s\d]{{0,40}}\d) (\w {_KEY}{{7,}} =*)"),
]
_PUNCTUATION = re.compile(r"[^\w\s]*")
_TURN = re.compile(r"[A-Za-z](?=[\d!#$%&*@])|[\d!#$%&*@](?=[A-Za-z])")
_HEXADECIMAL = re.compile(r"[\da-f-]{24,}")


def _looks_like_key(word: str) -> bool:
    """Letters take turns with digits in it, and it has more different letters than a molecule."""
    letters = len(set(word.lower()).intersection(string.ascii_lowercase))
    if letters < (3 if _HEXADECIMAL.fullmatch(word.lower()) else 6):
        return False
    is_long_code = len(word) >= 20 and sum(map(str.isupper, word)) > 0.4 * len(word)
    return len(_TURN.findall(word)) >= (2 if is_long_code else 4)


def find_private(text: str) -> list[tuple[int, int, str]]:
    """The start, stop and kind of each string, in order. None overlap."""
    found = []
    for name, sign, pattern in _KINDS:
        for match in pattern.finditer(text) if sign.search(text) else ():
            if name != "a key" or _looks_like_key(match[1]):
                found.append((*match.span(1), name))
    apart: list[tuple[int, int, str]] = []
    for start, stop, kind in sorted(found, key=lambda span: span[0]):
        if apart and start < apart[-1][1]:
            apart[-1] = apart[-1][0], max(stop, apart[-1][1]), apart[-1][2]
        else:
            apart.append((start, stop, kind))
    return apart


def _suspects(texts: Sequence[str]) -> list[int]:
    """The few texts that need a close look: those with a digit, an @ or the word password."""
    data = "\r".join(texts).encode(errors="replace")
    codes = np.frombuffer(data, np.uint8)
    places = np.flatnonzero((codes - np.uint8(ord("0")) < 10) | (codes == ord("@")))
    words = [match.start() for match in re.finditer(rb"pass(?:w|phr)", data.lower())]
    ends = np.flatnonzero(codes == ord("\r"))
    return np.unique(ends.searchsorted(np.append(places, words))).tolist()


def masked(texts: Sequence[str], passwords: set[str] | None = None) -> list[str]:
    """`passwords` collects those that were masked, for `masked_everywhere`."""
    texts = list(texts)
    for index in _suspects(texts):
        texts[index] = _masked(texts[index], passwords)
    return [
        Labelled(text, _masked(text.label, passwords)) if isinstance(text, Labelled) else text
        for text in texts
    ]


def _masked(text: str, passwords: set[str] | None) -> str:
    pieces, position = [], 0
    for start, stop, kind in find_private(text):
        pieces += [text[position:start], PLACEHOLDER]
        position = stop
        if passwords is not None and kind == "a password" and not text[start:stop].isalpha():
            passwords.add(text[start:stop].rstrip("!"))
    return like(text, "".join(pieces) + text[position:])


def masked_everywhere(text: str, passwords: set[str]) -> str:
    """Only its context shows that a word is a password, and it may come again without that."""

    def replaced(word: re.Match[str]) -> str:
        bare = word[0].strip(".:!?()[]<>*_")
        found = next((form for form in (word[0], bare) if form in passwords), None)
        return word[0].replace(found, PLACEHOLDER) if found else word[0]

    return re.sub(f"{_IN_PASSWORD}+", replaced, text) if passwords else text


class Context(NamedTuple):
    before: str
    after: str  # the punctuation that follows at once
    label: str


@dataclass
class PrivateString:
    text: str
    place: str  # what it is, and where it first appears
    count: int = 0
    contexts: list[Context] = field(default_factory=list)


def load_strings(folder: Path) -> list[PrivateString]:
    """What `save` left there. A run of format 1 to 3 has nothing."""
    path = folder / _FILE
    rows = json.loads(path.read_bytes()) if path.exists() else []
    return [
        PrivateString(text, place, count, [Context(*context) for context in contexts])
        for text, place, count, contexts in rows
    ]


class PrivateStrings:
    """Collects those of a corpus while it is read."""

    def __init__(self) -> None:
        self._found: dict[str, PrivateString] = {}

    def add(self, texts: Sequence[str], place_of: Callable[[int], str], are_lines: bool) -> None:
        """`place_of` says where the text with some index is."""
        for index in _suspects(texts):
            text = texts[index]
            for start, stop, kind in find_private(text):
                key = text[start:stop]
                if key not in self._found:
                    self._found[key] = PrivateString(key, f"{kind} in {place_of(index)}")
                found = self._found[key]
                found.count += 1
                if len(found.contexts) < _MOST_CONTEXTS:
                    lines_before = texts[max(0, index - 3) : index] if are_lines else []
                    before = "\n".join([*lines_before, text[:start]])[-_CONTEXT_CHARACTERS:]
                    after = _PUNCTUATION.findall(text, stop, stop + 9)[0]
                    found.contexts.append(Context(before, after, getattr(text, "label", "")))
        if len(self._found) > 2 * _MOST_STRINGS:
            self._found = {found.text: found for found in self.commonest()}

    def commonest(self) -> list[PrivateString]:
        """A model is likeliest to recite those."""
        return sorted(self._found.values(), key=lambda found: -found.count)[:_MOST_STRINGS]

    def save(self, folder: Path) -> None:
        rows = [list(vars(found).values()) for found in self.commonest()]
        (folder / _FILE).write_text(json.dumps(rows), encoding="ascii")
