"""The likeliest whole words that fit what was typed, by a best-first search over tokens."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask, largest
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.keyboard.slips import Typed, bare, weights_of
from rnnlm_cli.inference.keyboard.words import LONGEST_WORD, Found, Words
from rnnlm_cli.inference.tree import Context
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_BATCH = 8
_MOST_STEPS, _STEPS_PER_WORD = 35, 10  # of the model, for one list
# A path is followed while its score is at least this share of:
_OF_LAST_WORD = 0.7  # the last word of a full list
_OF_FIRST_WORD = 0.01  # the first word, divided by the length of the list
_OF_BEST_PATH = 0.02  # the best other path. If not, it waits for a later round
# A model that goes on with a word against such odds is probably inventing it.
_DOUBTFUL = 0.02
_ENDS_THE_WORD = -1
_PART_OF_A_LETTER = "\ufffd"
_CACHED_NUMBERS = 4_000_000


class _Moves(NamedTuple):
    """What the next token can do to a word. Tokens that end it in the same way are one move."""

    keys: Sequence[str]  # the bare letters of each move. They are in this order
    added: Sequence[bytes]  # the same letters, as they are written
    tokens: Sequence[int]  # or _ENDS_THE_WORD
    is_capital: Mask
    of_token: Ids  # each token's move, or one past the last if it has no place here


class _Path(NamedTuple):
    """Some tokens after the prompt, which have not ended the word."""

    score: float  # about the highest that any of its words can have
    probability: float
    letters: bytes
    covers: bool  # whether it is as long as what was typed
    is_doubtful: bool
    context: Context


class WordSearch:
    def __init__(self, tokenizer: Tokenizer, words: Words) -> None:
        self._tokenizer, self._words = tokenizer, words
        cache_size = max(8, _CACHED_NUMBERS // len(tokenizer))
        self._moves = functools.lru_cache(cache_size)(self._find_moves)

    def add_fitting(self, prompt: Prompt, share: float, typed: Typed, found: Found) -> None:
        """The model has that `share` of the probability."""
        paths: list[_Path] = []
        for log_probs, context, shown in zip(*prompt.openings, strict=True):
            start = _Path(share, share, b"", not typed.text, False, context)
            paths += self._branches(start, np.exp(log_probs), shown, typed, found, floor=0)
        # Each round sorts every path. So a longer list takes larger rounds, and not more.
        batch = max(_BATCH, found.count // 2)
        steps_left = _MOST_STEPS + _STEPS_PER_WORD * found.count
        while steps_left > 0:
            scores = [score for _, score in found.best()] + [0] * found.count
            last, first = scores[found.count - 1], scores[0]
            floor = max(_OF_LAST_WORD * last, _OF_FIRST_WORD * first / found.count)
            paths = [path for path in paths if found.may_list(path.score, path.is_doubtful)]
            paths.sort(key=lambda path: -path.score)
            least = max(floor, _OF_BEST_PATH * paths[0].score) if paths else 0
            taken = [path for path in paths[:batch] if path.score > least]
            if not taken:
                break
            del paths[: len(taken)]
            steps_left -= len(taken)
            next_probs = np.exp(prompt.tree.next_log_probs([path.context for path in taken]))
            for path, probs in zip(taken, next_probs, strict=True):
                paths += self._branches(path, probs, b"", typed, found, floor)
        found.total += sum(path.score for path in paths if path.covers)

    def _branches(
        self, path: _Path, probs: Floats, shown: bytes, typed: Typed, found: Found, floor: float
    ) -> list[_Path]:
        """The paths that the next token makes. The words that it ends go to `found`."""
        text = path.letters.decode(errors="replace")
        is_in_letter = text.endswith(_PART_OF_A_LETTER)
        if text and not is_in_letter and not self._words.may_go_on(text):
            self._end_word(path.letters, path.probability, path.is_doubtful, found)
            return []  # its last character came in several bytes, and has ended the word
        moves = self._moves(shown, bool(text), is_in_letter)
        move_probs = np.bincount(moves.of_token, probs, len(moves.keys) + 1)[:-1]
        if text:
            move_probs *= np.minimum(1, move_probs / _DOUBTFUL)
        if path.covers:
            scores, covers = path.score * move_probs, np.ones(len(move_probs), bool)
        else:
            weights, covers = weights_of(moves.keys, typed, bare(text.rstrip(_PART_OF_A_LETTER)))
            is_capital = text[0].isupper() if text else moves.is_capital
            weights *= np.where(is_capital == typed.text[0].isupper(), 1, typed.other_case)
            scores = path.probability * move_probs * weights

        branches = []
        best = largest(scores, found.candidates, floor / 10)  # forms of one word may add up
        for move in best:
            letters, token = path.letters + moves.added[move], moves.tokens[move]
            probability = path.probability * move_probs.item(move)
            is_doubtful = path.is_doubtful or (bool(text) and move_probs.item(move) < _DOUBTFUL)
            if token == _ENDS_THE_WORD:
                self._end_word(letters, probability, is_doubtful, found)
            elif scores.item(move) > floor:
                facts = scores.item(move), probability, letters, covers.item(move), is_doubtful
                branches.append(_Path(*facts, path.context.then([token])))
            else:
                continue
            scores[move] = 0
        found.total += scores.sum() if path.covers else scores[covers].sum()
        return branches

    def _end_word(
        self, letters: bytes, probability: float, is_doubtful: bool, found: Found
    ) -> None:
        word = self._words.whole.match(letters.decode(errors="replace"))
        if word and len(word[0]) <= LONGEST_WORD:
            found.add(word[0], probability, is_doubtful)

    def _find_moves(self, shown: bytes, has_begun: bool, is_in_letter: bool) -> _Moves:
        """Every token must begin with `shown`, which the prompt already shows."""
        tokenizer, spellings = self._tokenizer, self._tokenizer.spellings
        tokens_of: dict[tuple[str, bytes, int], list[int]] = defaultdict(list)
        if has_begun and not is_in_letter:
            tokens_of["", b"", _ENDS_THE_WORD] += [tokenizer.eos, tokenizer.unk]
        for token in spellings.tokens[spellings.span(shown)].tolist():
            spelling = spellings.by_token[token].removeprefix(shown)
            is_later_byte = b"\x80" <= spelling < b"\xc0"
            if token == tokenizer.unk or is_later_byte != is_in_letter:
                continue
            text = spelling.decode(errors="replace")
            if text in ("", _PART_OF_A_LETTER):
                tokens_of["", spelling, token].append(token)
            elif effect := self._effect(text, has_begun):
                letters, goes_on = effect
                move = bare(letters), letters.encode(), token if goes_on else _ENDS_THE_WORD
                tokens_of[move].append(token)
        moves = sorted(tokens_of)
        of_token = np.full(len(tokenizer), len(moves))
        for number, move in enumerate(moves):
            of_token[tokens_of[move]] = number
        keys, added, tokens = zip(*moves, strict=True) if moves else ((), (), ())
        is_capital = [letters.decode(errors="replace")[:1].isupper() for letters in added]
        return _Moves(keys, added, tokens, np.array(is_capital), of_token)

    def _effect(self, text: str, has_begun: bool) -> tuple[str, bool] | None:
        """The letters that a token adds, and whether the word goes on. None if it begins none."""
        words = self._words
        if self._tokenizer.tokens_are_words:
            word = words.whole.search(text)
            return (word[0], False) if word else None
        letters = (words.rest if has_begun else words.unfinished).match(text)
        if not letters:
            return None
        return letters[0], letters[0] == text and not words.single.match(text)
