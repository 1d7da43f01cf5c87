"""The likeliest text through lists of candidates, on the prefixes and the pruning of `decode`.

The command gets the candidates from lines of keys, and a map in the format of SRILM's `disambig`.
"""

import functools
import itertools
import math
import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import split_off_last_line
from rnnlm_cli.inference.tree import TINY
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.guard import Style
from rnnlm_cli.recognition.prefixes import SCORE, Prefix, Prefixes, Ranked, pruned
from rnnlm_cli.settings.inference import Choosing
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import (
    folded,
    is_chinese_or_japanese,
    is_punctuation,
    needs_no_space,
    tidy,
)
from rnnlm_cli.text.readers import display_name, read_lines
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Tokenizer
from rnnlm_cli.text.tokenizers.unfinished import reads_spaces

Position = Sequence[str] | Mapping[str, float]
_CACHED_LISTS = 5000
_tidy = functools.lru_cache(20_000)(tidy)

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,\d+%")
_FORMAT = (
    "A line is `key candidate [probability] candidate [probability] ...`, with spaces between."
)


class Candidates(NamedTuple):
    texts: tuple[str, ...]
    log_probs: tuple[float, ...]  # their own, apart from the model's


class Choice(NamedTuple):
    text: str
    log10_prob: float  # the model's, plus the candidates' own


class _Path(NamedTuple):
    earlier: "_Path | None"
    candidate: str
    log_prob: float  # the sum of its candidates' own


class Chooser:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        style = Style(model)
        self._spaced = style.spaced
        if any(map(is_chinese_or_japanese, style.sample)):  # a candidate is often a part of a word
            self._spaced = reads_spaces(model.tokenizer)
        self._prefixes = Prefixes(model, self._spaced, least_unk=TINY)
        self._first_tokens = functools.lru_cache(_CACHED_LISTS)(self._first_tokens_anew)
        self._joining = functools.lru_cache(_CACHED_LISTS)(self._joining_anew)
        self._writes_unspaced_script = any(map(needs_no_space, style.sample))

    def choose(
        self, positions: Iterable[Candidates], options: Choosing, prompt: str = ""
    ) -> list[Choice]:
        """The best first. The texts and their probabilities are without the prompt."""
        start = self._after(prompt)
        (prompt_log_prob,) = self._prefixes.final_log_probs([start], eos=False)
        # A key is a text and the last label of a CTC path. There are no labels here, so it is 0.
        beam: Ranked = [(0.0, (start, 0), _Path(None, "", 0.0))]
        del start  # it holds all the later prefixes, which can be freed as the beam moves on
        for candidates in positions:
            ranked = self._extended(beam, candidates, options.beam)
            beam = pruned(ranked, options.beam, floor=-math.inf, spare_nats=math.inf)

        log_probs = self._prefixes.final_log_probs([key[0] for _, key, _ in beam], options.eos)
        choices = [
            Choice(self._text(path), (log_prob - prompt_log_prob + path.log_prob) / math.log(10))
            for (_, _, path), log_prob in zip(beam, log_probs, strict=True)
        ]
        by_text: dict[str, Choice] = {}
        for choice in sorted(choices, key=lambda choice: -choice.log10_prob):
            by_text.setdefault(choice.text, choice)
        return list(by_text.values())

    def _after(self, prompt: str) -> Prefix:
        if not isinstance(prompt, str):
            raise InputError(f"The prompt must be a text, not {type(prompt).__name__}.")
        earlier_lines, last_line = split_off_last_line(self._model, prompt)
        root = Prefix(self._prefixes.tree.root(earlier_lines.bookmark()))
        return self._prefixes.then(root, tidy(last_line) + " ")

    def _extended(self, beam: Ranked, candidates: Candidates, width: int) -> Ranked:
        """Each text of the beam with each candidate, as far as the pair can be among the best.

        There may be thousands of pairs. They are tried in the order of the most that they can
        score, until the next one cannot beat twice as many as the beam holds.
        """
        most = self._bounds([key[0] for _, key, _ in beam], candidates.texts)
        most += np.add.outer([path.log_prob for _, _, path in beam], candidates.log_probs)
        order = np.argsort(-most, axis=None, kind="stable")
        wanted = 2 * width  # pruning drops some
        ranked: Ranked = []
        for first in range(0, len(order), wanted):
            if len(ranked) >= wanted and most.flat[order[first]] < SCORE(ranked[wanted - 1]):
                break
            tried = []
            for pair in order[first : first + wanted].tolist():
                row, column = divmod(pair, len(candidates.texts))
                _, (prefix, _), path = beam[row]
                text = candidates.texts[column]
                longer = _Path(path, text, path.log_prob + candidates.log_probs[column])
                tried.append((self._prefixes.then(prefix, text + " "), longer))
            self._prefixes.score(prefix for prefix, _ in tried)
            ranked += [(each.log_prob + path.log_prob, (each, 0), path) for each, path in tried]
            ranked.sort(key=SCORE, reverse=True)
        return ranked

    def _bounds(self, prefixes: list[Prefix], texts: tuple[str, ...]) -> Floats:
        """`[prefixes, texts]`: the most that each pair can score, from one step of the model.

        A candidate is no likelier than all the tokens together that it may begin with.
        """
        ends = [prefix.context.then(prefix.open_end.tokens) for prefix in prefixes]
        self._prefixes.tree.compute([(end, True) for end in ends])
        most = np.empty((len(prefixes), len(texts)))
        for row, (prefix, end) in enumerate(zip(prefixes, ends, strict=True)):
            assert end.next_log_probs is not None
            open_text = prefix.open_end.text
            tokens, starts = self._first_tokens(texts, prefix.at_start and not open_text)
            probs = np.add.reduceat(np.exp(end.next_log_probs[tokens], dtype=float), starts)
            probs[tokens[starts] == MISSING] = 1  # such a candidate is empty
            most[row] = np.log(probs + TINY) + end.log_prob + prefix.spelling_log_prob
            if open_text:
                most[row, self._joining(open_text[-1], texts)] = np.inf
        return most

    def _first_tokens_anew(self, texts: tuple[str, ...], at_start: bool) -> tuple[Ids, Ids]:
        """Those tokens of all the texts in a row, and where those of each text start."""
        spellings = self._model.tokenizer.spellings
        space = " " if self._spaced and not at_start else ""
        lists = []
        for text in texts:
            tokens = self._prefixes.splitter.tokens(space + text, at_start) if text else []
            if not tokens:
                lists.append(np.array([MISSING]))
            elif self._spaced or tokens[0] not in spellings.by_token:
                lists.append(np.array(tokens[:1]))
            else:  # the next candidate may join this token
                lists.append(spellings.tokens[spellings.span(spellings.by_token[tokens[0]])])
        return np.concatenate(lists), np.cumsum([0, *map(len, lists[:-1])])

    def _joining_anew(self, last_letter: str, texts: tuple[str, ...]) -> Mask:
        """The texts that may join the last token before them. For those, there is no bound."""
        tokenizer = self._model.tokenizer
        pairs = (tokenizer.prepared(last_letter + text[:1]) for text in texts)
        return np.array([len(pair) < 2 or pair in tokenizer.pairs_in_tokens for pair in pairs])

    def _text(self, last: _Path) -> str:
        candidates = []
        path: _Path | None = last
        while path:
            candidates.append(path.candidate)
            path = path.earlier
        words = [candidate for candidate in reversed(candidates) if candidate]
        rest = (self._gap(before, word) + word for before, word in itertools.pairwise(words))
        return "".join([*words[:1], *rest])

    def _gap(self, before: str, after: str) -> str:
        """Even a Chinese text has spaces between the foreign words and numbers in it."""
        if self._spaced:
            return " "
        are_foreign = _is_foreign_word(before) and _is_foreign_word(after)
        return " " if self._writes_unspaced_script and are_foreign else ""


def _is_foreign_word(text: str) -> bool:
    return any(map(str.isalnum, text)) and not any(map(needs_no_space, text))


def checked_position(position: Any) -> Candidates:
    """From a list of candidates, or a dict from each to its probability."""
    if isinstance(position, str | bytes) or not isinstance(position, Iterable):
        raise InputError(
            f"Each position must be a list of candidates or a dict, and one is {position!r}."
        )
    log_probs: dict[str, float] = {}
    pairs = position.items() if isinstance(position, Mapping) else ((t, 1) for t in position)
    for text, probability in pairs:
        if not isinstance(text, str):
            raise InputError(f"A candidate must be a text, not {text!r}.")
        if not (isinstance(probability, numbers.Real) and 0 <= float(probability) < math.inf):
            raise InputError(
                f"The candidate {text!r} has {probability!r}. Give its probability, which is 0 or "
                "more, and not a logarithm."
            )
        if probability:
            text = _tidy(text)
            log_probs[text] = max(math.log(probability), log_probs.get(text, -math.inf))
    if not log_probs:
        raise InputError("Each position needs a candidate whose probability is above 0.")
    return Candidates(tuple(log_probs), tuple(log_probs.values()))


def without_markers(line: str) -> str:
    """As in SRILM, <s> and </s> mark the ends of a sentence, and are not text."""
    return " ".join(word for word in line.split() if word not in ("<s>", "</s>"))


class KeyMap:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.lacking: Counter[str] = Counter()  # the keys that have stood for themselves
        self._probabilities: dict[str, dict[str, float]] = {}
        entries = []
        for number, line in enumerate(read_lines(path, reading), 1):
            if line and not line.lstrip().startswith("##"):
                entries += _entries(line, f"{display_name(path)}, line {number}")
        if not entries:
            raise InputError(f"{display_name(path)} is empty. {_FORMAT}")
        _require_clear_numbers(entries)
        # The same again, without letter case and the punctuation around the keys.
        self._by_word: dict[str, dict[str, float]] = {}
        for entry in entries:
            self._add(entry.key, entry.candidate, entry.probability())
        for place, key, _, _ in entries:
            if not any(self._probabilities[key].values()):
                raise InputError(f"{place}: every candidate of {key!r} has the probability 0.")

    def _add(self, key: str, candidate: str, probability: float) -> None:
        self._probabilities.setdefault(key, {})[candidate] = probability
        before, word, after = _around_word(key)
        if word and probability and candidate.startswith(before) and candidate.endswith(after):
            bare = candidate.removeprefix(before).removesuffix(after)
            self._by_word.setdefault(folded(word), {})[bare] = probability

    def require_known_letters(self, tokenizer: Tokenizer) -> None:
        candidates = "".join("".join(each) for each in self._probabilities.values())
        own = _kinds_of_letters(tokenizer.prepared(candidates))
        known = _kinds_of_letters(re.sub(r"<\S+>|\[\S+\]", "", " ".join(tokenizer.tokens)))
        if own and known and own.isdisjoint(known):
            raise InputError(
                f"The map's candidates ({candidates[:20]!r}) are in another script or letter case "
                "than the model's text. Name another model with --model."
            )

    def positions(self, keys: str) -> Iterator[Candidates]:
        for key in without_markers(keys).split():
            yield checked_position(self._probabilities.get(key) or self._near_candidates(key))

    def _near_candidates(self, key: str) -> dict[str, float]:
        """Those of a key that differs from the map's only in letter case or in its punctuation."""
        before, word, after = _around_word(key)
        found = self._by_word.get(folded(word), {})
        if word != word.lower():  # it stays in its own script: "Long Island" is not pinyin
            found = {text: value for text, value in found.items() if text.lower() != text.upper()}
        if not found:
            self.lacking[key] += 1
            return {key: 1}
        return {before + candidate + after: value for candidate, value in found.items()}


class _Entry(NamedTuple):
    place: str
    key: str
    candidate: str
    number: str = ""  # as it is written

    def probability(self) -> float:
        if self.number.endswith("%"):
            return float(self.number[:-1]) / 100
        return float(self.number or 1)


def _entries(line: str, place: str) -> list[_Entry]:
    """A number is a probability if it follows a candidate, and otherwise a candidate."""
    key, *fields = line.split()
    if not fields:
        raise InputError(f"{place}: {key[:40]!r} has no candidate. {_FORMAT}")
    entries: list[_Entry] = []
    for field in fields:
        follows_candidate = entries and not entries[-1].number
        if follows_candidate and _DECIMAL_COMMA.fullmatch(field):
            raise InputError(f"{place}: write the probability {field} with a point.")
        if follows_candidate and _NUMBER.fullmatch(field):
            entries[-1] = entries[-1]._replace(number=field)
            if not 0 <= entries[-1].probability() < math.inf:
                raise InputError(
                    f"{place}: {entries[-1].candidate!r} has the number {field}. Give its "
                    "probability, which is 0 or more, and not a logarithm."
                )
        else:
            entries.append(_Entry(place, key, field))
    return entries


def _require_clear_numbers(entries: list[_Entry]) -> None:
    """Where other candidates go without a probability, a whole number may be a candidate too."""
    places_without = {entry.place for entry in entries if not entry.number}
    for place, key, candidate, number in entries:
        is_count = number.isdecimal() and float(number) > 1
        if (is_count and places_without) or (number == "0" and place in places_without):
            raise InputError(
                f"{place}: {number} may be a candidate, or the probability of {candidate!r}. Write "
                f"`{key} {candidate} 1 {number}` for a candidate, or {number}.0 for a probability."
            )


def _around_word(key: str) -> tuple[str, str, str]:
    """The punctuation before a word, the word, and the punctuation after it."""
    marks = "".join(filter(is_punctuation, key))
    word = key.strip(marks)
    return key.partition(word) if word else (key, "", "")


def _kinds_of_letters(text: str) -> set[tuple[str, bool]]:
    """The script of each, such as LATIN or CJK, and whether it is a capital."""
    letters = filter(str.isalpha, set(text))
    return {(unicodedata.name(each, "").partition(" ")[0], each.isupper()) for each in letters}
