"""The likeliest text through lists of candidates, on the tree and the pruning of `decode`."""

import functools
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.candidates.bounds import Bounds
from rnnlm_cli.recognition.style import Style
from rnnlm_cli.recognition.tree.contexts import Contexts
from rnnlm_cli.recognition.tree.prefixes import Prefix, Prefixes
from rnnlm_cli.recognition.tree.pruning import SCORE, Ranked, pruned
from rnnlm_cli.settings.inference import Choosing
from rnnlm_cli.text.normalise import normalised_prompt, tidy
from rnnlm_cli.text.tokenizers.unfinished.letters import LetterSplitter
from rnnlm_cli.text.tokenizers.unfinished.words import WordSplitter
from rnnlm_cli.text.word_ends import is_chinese_or_japanese, needs_no_space

Position = Sequence[str] | Mapping[str, float]
_tidy = functools.lru_cache(20_000)(tidy)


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
        self._contexts = Contexts(model)
        style = Style(model)
        self._spaced = style.spaced
        if any(map(is_chinese_or_japanese, style.sample)):  # a candidate is often a part of a word
            self._spaced = not WordSplitter(model.tokenizer).unspaced
        splitter = LetterSplitter(model.tokenizer, self._spaced)
        self._prefixes = Prefixes(self._contexts, splitter)
        self._bounds = Bounds(self._contexts, splitter)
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
        earlier, line_end, last_line = normalised_prompt(prompt).rpartition("\n")
        earlier_lines = Prompt(self._model, earlier + line_end, open_word="none")
        earlier_lines.warn_of_what_is_lost()
        root = Prefix(self._contexts.root(earlier_lines.bookmark()))
        return self._prefixes.then(root, tidy(last_line) + " ")

    def _extended(self, beam: Ranked, candidates: Candidates, width: int) -> Ranked:
        """Each text of the beam with each candidate, as far as the pair can be among the best.

        There may be thousands of pairs. They are tried in the order of the most that they can
        score, until the next one cannot beat twice as many as the beam holds.
        """
        most = self._bounds.log_probs([key[0] for _, key, _ in beam], candidates.texts)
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
