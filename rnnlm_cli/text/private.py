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
    "pass(?:word|wort|phrase|code|wd)|pwd|contraseña|mot.de.passe|senha|пароль|密[码碼]"
    "|パスワード|비밀번호"
)
_SECRET = "pin|secret|token|api.?key"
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
        rf"(?<!{_ADDRESS}) ({_ADDRESS}{{1,64}} @ {_ADDRESS}{{1,200}} \. [a-z]{{2,}})",
    ),
    _kind(
        "a card number",
        "[0-9][0-9]{3}",
        r"(?<![\w.]) (\d{4} [ -]\d{4,6} [ -]\d{4,5} (?:[ -]\d{1,4})? | \d{13,19}) (?!\w)",
    ),
    _kind(
        "a phone number",
        "[0-9][0-9][ ./-]?[0-9][0-9]",
        r"""(?<![\w.+-]) (
            (?: \+\d{1,3} [ .-]? (?:\(\d{1,4}\))? | \(\d{2,5}\) ) (?:[ ./-]?\d){7,12}
            | 0[1-9] (?:[ ./-]?\d){7,10}
            | (?:1[ .-])? \d{3} [ .-]\d{2,4} [ .-]\d{4} | 555-\d{4} | \d{10,12}
        ) (?![\w:]|[.-]\d)""",
    ),
    _kind(
        "a password",
        "[:=：是为は]| (?:is|was|ist|es|est) ",
        rf"""(?<![a-z]) (?:
            # Any word behind "password:".
            pass(?:word|phrase|wd) ["']? (?: :[ ]*["']? | [ ]*=[ ]*["'] | = )
            (?=[^\s"'(){{]{{6,}} (?:[\s"']|$))
            # A word with a digit or a symbol, behind "the password for the router is" or "token:".
            | (?: (?:{_PASSWORD}) (?:[ ][\w-]+){{0,4}}? | {_SECRET} )
            ["' ]* (?: [:=：是为は] | (?<=[ ])(?:is|was|ist|es|est)[: ] ) ["' ]*
            (?=[!#-&*-Z^-z]{{0,99}} [\d@#$%&*])
        ) ([!#-&*-Z^-z]{{3,99}} [\w!#$%&*])""",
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


def masked(texts: Sequence[str]) -> list[str]:
    texts = list(texts)
    for index in _suspects(texts):
        texts[index] = _masked(texts[index])
    return [
        Labelled(text, _masked(text.label)) if isinstance(text, Labelled) else text
        for text in texts
    ]


def _masked(text: str) -> str:
    pieces, position = [], 0
    for start, stop, _ in find_private(text):
        pieces += [text[position:start], PLACEHOLDER]
        position = stop
    return like(text, "".join(pieces) + text[position:])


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
