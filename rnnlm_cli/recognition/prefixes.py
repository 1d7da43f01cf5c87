"""A tree of the texts that a search has tried, letter by letter, and what the model thinks of each.

A text also knows the hotwords that it has. Nothing here depends on the weights, so searches with
other weights can share the tree.
"""

import functools
import operator
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.tree import Context, Tree
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.labels import is_byte, joined_bytes
from rnnlm_cli.text.normalise import (
    folded,
    is_chinese_or_japanese,
    is_punctuation,
    needs_no_space,
    normalised_prompt,
    tidy,
)
from rnnlm_cli.text.tokenizers.spellings import NO_SPELLING
from rnnlm_cli.text.tokenizers.tokenizer import MISSING
from rnnlm_cli.text.tokenizers.unfinished import OPEN_CHARACTERS, Split, Splitter

# A model with a closed vocabulary gives <unk> next to nothing, but speech still has unknown words.
_LEAST_UNK = 1e-5
_RECENT_CHARACTERS = 6
_CACHED_TEXTS = 20_000
_LONGEST_WORD = 8  # characters, where unspaced text is cut into a tokenizer's words
# The next letter may still change these: Σ is σ or ς, and jamo join into a syllable.
_UNSETTLED = re.compile("(Σ|[\u1100-\u115f][\u1160-\u11ff]*)$")

_LONGEST_HOTWORD = 200


class Matches(NamedTuple):
    whole: int = 0
    begun: tuple[str, ...] = (" ",)  # the ends of the text that a hotword begins with
    credit: float = 0.0  # both together


_NO_MATCHES = Matches()


class Hotwords:
    """A name that has only begun earns a share, which keeps it in the beam until it ends."""

    def __init__(self, phrases: Iterable[str], word_spaces: bool = False, gap: str = " ") -> None:
        """A name begins and ends where a word does. Where a text cannot show that, `gap` is ""."""
        self._word_spaces = word_spaces
        self._gap = gap
        self._compared = functools.cache(self._compared_anew)
        self._whole: set[str] = set()
        self._shares: dict[str, float] = {}  # of each beginning of a hotword
        for phrase in map(tidy, phrases):
            if len(phrase) > _LONGEST_HOTWORD:
                raise InputError(
                    f"The hotword {phrase[:30]!r}... has over {_LONGEST_HOTWORD} characters."
                )
            words = "".join(map(self._compared, phrase)).split()
            if words:
                self._add(gap + gap.join(words) + gap)
        self.has_any = bool(self._whole)

    def _compared_anew(self, character: str) -> str:
        """Punctuation ends a word as a space does, so "Acme" is in "ACME'S"."""
        if character.isspace() or is_punctuation(character):
            return self._gap
        is_a_word = is_chinese_or_japanese if self._word_spaces else needs_no_space
        if is_a_word(character):
            return self._gap + folded(character) + self._gap
        return folded(character)

    def _add(self, text: str) -> None:
        self._whole.add(text)
        self._shares.setdefault(text, 0.0)  # it counts as whole, so it needs no share as well
        for length in range(1, len(text)):
            beginning = text[:length]
            share = len(beginning.lstrip()) / len(text.lstrip())
            self._shares[beginning] = max(share, self._shares.get(beginning, 0.0))

    def after(self, matches: Matches, text: str) -> Matches:
        if not self.has_any:
            return matches
        whole, begun, _ = matches
        for letter in "".join(map(self._compared, text)):
            if letter == " " and " " in begun:  # a word has just ended
                continue
            longer = (beginning + letter for beginning in (*begun, ""))
            begun = tuple(beginning for beginning in longer if beginning in self._shares)
            whole += len(self._whole.intersection(begun))
        share = max((self._shares.get(beginning, 0.0) for beginning in begun), default=0.0)
        return Matches(whole, begun, whole + share)

    def count(self, text: str) -> int:
        """How many of them a whole text has."""
        return self.after(_NO_MATCHES, text + " ").whole


_NO_HOTWORDS = Hotwords(())


class _OpenEnd(NamedTuple):
    """The text after the final tokens, with a guess at the tokens that it has if it goes on."""

    text: str
    tokens: list[int]  # if nothing more comes
    likely_tokens: list[int]  # those that will probably stay
    next_tokens: Ids | None  # the token after those will probably be one of these


_NO_OPEN_END = _OpenEnd("", [], [], None)


@dataclass(slots=True, eq=False, repr=False)
class Prefix:
    """It knows its children but not its parent, so what the beam has left behind is freed."""

    context: Context  # the tokens that are final
    open_end: _OpenEnd = _NO_OPEN_END
    at_start: bool = True  # there are no final tokens yet
    recent: str = " "  # its last few letters
    words: int = 0
    matches: Matches = _NO_MATCHES
    spelling_log_prob: float = 0.0  # what the unknown ones among the final tokens pay
    scored: bool = True
    log_prob: float = 0.0
    partial_character: str = ""  # its first bytes, as labels write them
    children: dict[str, "Prefix"] = field(default_factory=dict)


Waiting = tuple[Prefix, Context]  # a prefix, and the context that it needs a step of the model for
# These are plain tuples, because a search makes very many, and named ones are slower to make.
Key = tuple[Prefix, int]  # a text and its last label
# A score, its key, and what else the search keeps. The best comes first.
Ranked = list[tuple[float, Key, Any]]
SCORE = operator.itemgetter(0)


class Prefixes:
    def __init__(
        self,
        model: LanguageModel,
        spaced: bool,
        change_case: Callable[[str], str] = str,
        letters_are_words: bool = False,
        hotwords: Hotwords = _NO_HOTWORDS,
        least_unk: float = _LEAST_UNK,
    ) -> None:
        """`spaced` says whether the model reads spaces, and `change_case` fits letters to it.

        With `letters_are_words`, the text may have words without spaces, as Chinese does.
        """
        # An ARPA file's numbers count as they are, as in `score`.
        self.tree = Tree(model, normalises=not model.order, least_unk=least_unk)
        self.splitter = Splitter(model.tokenizer, spaced, self._as_model_reads)
        self.hotwords = hotwords
        self._tokenizer = model.tokenizer
        self._change_case = change_case
        self._letters_are_words = letters_are_words
        self._split = functools.lru_cache(_CACHED_TEXTS)(self._split_anew)
        self._spelling = functools.lru_cache(_CACHED_TEXTS)(self._spelling_anew)

    def root(self) -> Prefix:
        return Prefix(self.tree.root())

    def then(self, prefix: Prefix, text: str) -> Prefix:
        """One text is one prefix, whichever labels wrote it."""
        for character in text:
            child = prefix.children.get(character)
            if child is None:
                if character == " " and prefix.recent[-1] == " ":
                    continue
                child = self._child(prefix, character)
                prefix.children[character] = child
            prefix = child
        return prefix

    def _child(self, parent: Prefix, character: str) -> Prefix:
        if is_byte(character):
            character, partial = joined_bytes(parent.partial_character + character)
            if not character:
                return replace(parent, partial_character=partial, children={})
        words = parent.words
        if character != " ":
            begins_word = parent.recent[-1] == " "
            if begins_word or (self._letters_are_words and needs_no_space(character)):
                words += 1
            space = " " if begins_word and self.splitter.spaced and not parent.at_start else ""
            final, open_end = self._split(parent.open_end.text + space + character, parent.at_start)
        elif self.splitter.words_end_tokens:
            final, open_end = parent.open_end.tokens, _NO_OPEN_END
        else:
            final, open_end = [], parent.open_end
        child = Prefix(
            parent.context,
            open_end,
            parent.at_start,
            (parent.recent + character)[-_RECENT_CHARACTERS:],
            words,
            self.hotwords.after(parent.matches, character),
            parent.spelling_log_prob,
            scored=False,
        )
        if final:
            child.context = parent.context.then(final)
            child.at_start = False
            if self._tokenizer.unk in final:
                text = parent.open_end.text + character.strip()
                child.spelling_log_prob += self._spelling(text) - self._spelling(open_end.text)
        return child

    def _split_anew(self, text: str, at_start: bool) -> tuple[list[int], _OpenEnd]:
        """The tokens that have become final, and the rest."""
        if len(text) > 2 * OPEN_CHARACTERS:  # to look for a cut after every letter would be slow
            split = self.splitter.split(text, at_start)
        else:
            split = Split([], text, self.splitter.tokens(text, at_start))
        final, text, tokens = split
        settled = _UNSETTLED.sub("", text)
        if settled != text:
            tokens = self.splitter.tokens(settled, at_start and not final)
        return final, _OpenEnd(text, split.open_tokens, *self._likely_tokens(settled, tokens))

    def _likely_tokens(self, text: str, tokens: list[int]) -> tuple[list[int], Ids | None]:
        """The fewest open tokens after which one more token can reach the end of the text.

        The fewer there are, the fewer steps a model has to take.
        """
        spellings = self._tokenizer.spellings
        if self._tokenizer.tokens_are_characters:
            return tokens, None
        if self._tokenizer.tokens_are_words:
            space = b" "
            parts = self._as_model_reads(text).encode().split()
        else:
            space = b""
            parts = [spellings.by_token.get(token, NO_SPELLING) for token in tokens]
        for count in range(len(tokens)):
            span = spellings.span(space + b"".join(parts[count:]))
            if span.stop > span.start:
                return tokens[:count], spellings.tokens[span]
        return tokens, None

    def _as_model_reads(self, text: str) -> str:
        """For a model of words, a text without spaces is cut into the longest that it knows."""
        text = self._tokenizer.prepared(normalised_prompt(self._change_case(text)))
        may_be_cut = self._tokenizer.tokens_are_words and self._letters_are_words
        if not (may_be_cut and any(map(needs_no_space, text))):
            return text
        text = text.strip()
        words = []
        unknown = ([MISSING], [self._tokenizer.unk])
        while text:
            length = min(len(text), _LONGEST_WORD)
            while length > 1 and self._tokenizer.look_up([text[:length]])[0] in unknown:
                length -= 1
            words.append(text[:length])
            text = text[length:]
        return " ".join(words)

    def _spelling_anew(self, open_text: str) -> float:
        """The log probability of the spellings of its unknown tokens."""
        pieces = self.splitter.unknown_pieces(open_text)
        return sum(map(self._tokenizer.spelling_log_prob, pieces))

    def _spelling_log_prob(self, prefix: Prefix, open_tokens: list[int]) -> float:
        """An unknown word pays as it grows, or the beam would fill with words that never end."""
        if self._tokenizer.unk not in open_tokens:
            return prefix.spelling_log_prob
        return prefix.spelling_log_prob + self._spelling(prefix.open_end.text)

    def score(self, prefixes: Iterable[Prefix]) -> None:
        """Set each one's `log_prob`: that of a text beginning so. In mid-word, an estimate."""
        self.score_with_steps(self.score_without_steps(prefixes))

    def score_without_steps(self, prefixes: Iterable[Prefix]) -> list[Waiting]:
        """Those whose predictions are at hand. Returns the others."""
        first_need = self.tree.first_need
        waiting = []
        for prefix in prefixes:
            if not prefix.scored:
                _, _, likely_tokens, next_tokens = prefix.open_end
                context = prefix.context.then(likely_tokens)
                if context.next_log_probs is None and first_need(context, next_tokens is not None):
                    waiting.append((prefix, context))
                else:
                    self._score(prefix, context)
        return waiting

    def score_with_steps(self, waiting: list[Waiting]) -> None:
        self.tree.compute(
            [(context, prefix.open_end.next_tokens is not None) for prefix, context in waiting]
        )
        for prefix, context in waiting:
            self._score(prefix, context)

    def _score(self, prefix: Prefix, context: Context) -> None:
        _, _, likely_tokens, next_tokens = prefix.open_end
        prefix.log_prob = context.log_prob + self._spelling_log_prob(prefix, likely_tokens)
        if next_tokens is not None:
            prefix.log_prob += context.log_prob_of_any(next_tokens)
        prefix.scored = True

    def final_log_probs(self, prefixes: Collection[Prefix], eos: bool = True) -> list[float]:
        """The exact log probability of each text, and with `eos` of the sentence ending there."""
        last = [self._tokenizer.eos] if eos else []
        ends = [prefix.context.then(prefix.open_end.tokens + last) for prefix in prefixes]
        self.tree.compute([(end, False) for end in ends])
        return [
            end.log_prob + self._spelling_log_prob(prefix, prefix.open_end.tokens)
            for prefix, end in zip(prefixes, ends, strict=True)
        ]


def pruned(ranked: Ranked, beam: int, floor: float, spare_nats: float) -> Ranked:
    """At most `beam` hypotheses, and none with a score under `floor`.

    Of texts that differ only far back, the best will mostly stay ahead, and the rest would fill the
    beam. So they stay only if there is room, and if they are within `spare_nats` of that best one.
    """
    kept: Ranked = []
    spare: Ranked = []
    best_by_ending: dict[tuple[str, int], float] = {}
    for entry in ranked:
        score, (prefix, label), _ = entry
        if score < floor or len(kept) == beam:
            break
        best_alike = best_by_ending.setdefault((prefix.recent, label), score)
        if score == best_alike:
            kept.append(entry)
        elif score >= best_alike - spare_nats:
            spare.append(entry)
    return sorted(kept + spare[: beam - len(kept)], key=SCORE, reverse=True)
