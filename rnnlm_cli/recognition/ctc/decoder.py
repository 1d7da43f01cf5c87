"""One model and one set of labels, ready to decode clips."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.ctc.inputs.labels import Labels, greedy_path
from rnnlm_cli.recognition.ctc.search import Found, Search
from rnnlm_cli.recognition.guard import TRIAL_TEXTS, Guard
from rnnlm_cli.recognition.style import Style
from rnnlm_cli.recognition.tree.contexts import LEAST_UNK_LOG_PROB, Contexts
from rnnlm_cli.recognition.tree.hotwords import Hotwords
from rnnlm_cli.recognition.tree.prefixes import Prefix, Prefixes, Waiting
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.text.normalise import tidy
from rnnlm_cli.text.tokenizers.unfinished.letters import LetterSplitter
from rnnlm_cli.text.word_ends import is_punctuation

_CONTEXTS_PER_SEARCH = 40  # whose predictions it may soon need again
_MOST_SEARCHES = 24  # at once. With more, the processor's cache no longer holds their beams
_TRIAL_LABELS = 600  # of each clip that the guard judges
_SURE_PROBABILITY = 0.5


class Decoder:
    def __init__(self, model: LanguageModel, labels: Labels, hotwords: Iterable[str]) -> None:
        self._tokenizer = model.tokenizer
        self.labels = labels
        contexts = Contexts(model, LEAST_UNK_LOG_PROB)
        self._searches_at_once = min(_MOST_SEARCHES, 1 + contexts.most_kept // _CONTEXTS_PER_SEARCH)
        style = Style(model)
        if style.spaced and not labels.letters_are_words and " " not in labels.alphabet:
            warn("No label separates words, so each clip is one word. Name one with --separator.")
        change_case = style.case_for(labels.alphabet)
        splitter = LetterSplitter(
            model.tokenizer, style.spaced, change_case, labels.letters_are_words
        )
        self._prefixes = Prefixes(contexts, splitter, _hotwords(hotwords, labels))
        self._guard = Guard(self._prefixes, style.sample)
        self._judged: dict[str, Ids] = {}  # the paths that have passed, by their text

    def require_fit(self, paths: list[Ids]) -> None:
        """Earlier `trial_paths` count too, so one odd clip after good ones is not refused."""
        judged = self._judged | {self.labels.text_of(path): path for path in paths}
        if len(self._judged) < min(len(judged), TRIAL_TEXTS):
            self._tokenizer.encode(list(judged))  # an ARPA file of subwords refuses whole words
            self._guard.require_fit(self.labels, list(judged.values()))
            self._judged = judged

    def search(self, options: Decoding, root: Prefix | None = None) -> Search:
        return Search(self.labels, self._prefixes, root or self._prefixes.root(), options)

    def read(self, readings: Iterable[tuple[Search, Floats]]) -> None:
        """Give each search its frames. They take turns, so that the model gets large batches."""
        waiting = (search.read(log_probs) for search, log_probs in readings)
        running: list[Iterator[list[Waiting]]] = []
        while True:
            running += itertools.islice(waiting, self._searches_at_once - len(running))
            if not running:
                return
            wanted = [next(reading, []) for reading in running]
            self._prefixes.score_with_steps(list(itertools.chain.from_iterable(wanted)))
            running = list(itertools.compress(running, wanted))

    def found(self, clips: Sequence[Floats], settings: Sequence[Decoding]) -> list[list[Found]]:
        """For each clip, a search with each of the settings."""
        searches = [self._sharing_a_root(settings) for _ in clips]
        readings = [
            (search, log_probs)
            for log_probs, of_clip in zip(clips, searches, strict=True)
            for search in of_clip
        ]
        readings.sort(key=lambda reading: -len(reading[1]))  # or a long clip would end alone
        self.read(readings)
        for first in range(0, len(readings), self._searches_at_once):  # the ends, in batches too
            some = readings[first : first + self._searches_at_once]
            self._prefixes.final_log_probs([end for search, _ in some for end in search.ended()])
        return [[search.finish() for search in of_clip] for of_clip in searches]

    def _sharing_a_root(self, settings: Sequence[Decoding]) -> list[Search]:
        """Nothing else may hold the root, or the prefixes left behind would never be freed."""
        root = self._prefixes.root()
        return [self.search(options, root) for options in settings]


def _hotwords(phrases: Iterable[str], labels: Labels) -> Hotwords:
    spelt = []
    lacking = []
    for phrase in map(tidy, phrases):
        if all(map(is_punctuation, labels.lacking(phrase))):
            spelt.append(phrase)
        else:
            lacking.append(repr(phrase))
    if lacking:
        warn(f"The labels cannot spell these hotwords, so they are left out: {some_of(lacking)}.")
    return Hotwords(spelt, labels.word_spaces, gap=" " if " " in labels.alphabet else "")


def trial_paths(log_probs: Floats) -> list[Ids]:
    """The start of the clip's greedy path, unless it is silent or the recogniser only guessed."""
    path = greedy_path(log_probs)[:_TRIAL_LABELS].copy()
    has_text = len(path) > 1 and np.exp(log_probs.max(1)).mean() >= _SURE_PROBABILITY
    return [path] if has_text else []
