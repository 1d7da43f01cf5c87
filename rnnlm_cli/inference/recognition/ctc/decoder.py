"""One model and one set of labels, ready to decode clips."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.inputs.labels import Labels, likeliest_labels
from rnnlm_cli.inference.recognition.ctc.search import Found, Search
from rnnlm_cli.inference.recognition.model_fit import (
    LEAST_UNK_LOG_PROB,
    Trial,
    case_for_model,
    gain_nats,
    require_same_language,
)
from rnnlm_cli.inference.recognition.tree.contexts import Contexts
from rnnlm_cli.inference.recognition.tree.hotwords import Hotwords
from rnnlm_cli.inference.recognition.tree.prefixes import Prefix, Prefixes, Waiting
from rnnlm_cli.inference.recognition.tree.splitter import SpellingSplitter
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.text.normalise import tidy

_CONTEXTS_PER_SEARCH = 40  # whose predictions it may soon need again
_MOST_SEARCHES = 24  # at once. With more, the processor's cache no longer holds their beams
TRIAL_CLIPS = 20  # enough to show whether the model knows the language
_TRIAL_CHARACTERS = 200  # of each
_SURE_PROBABILITY = 0.5
_CLEAR_GAIN_NATS = 15
_SLIGHT_GAIN_NATS = 2
_FEWEST_TO_SHIFT = 6  # characters. Fewer often make a word by chance
_OR_OTHER_LABELS = "Or the labels are not those of the recogniser that made these scores."


class TrialText(str):
    """The start of a clip's greedy text, which remembers the label of each frame."""

    path: Ids


class Decoder:
    def __init__(
        self, model: LanguageModel, labels: Labels, hotwords: Iterable[str], watcher: Watcher
    ) -> None:
        self._tokenizer = model.tokenizer
        self.labels = labels
        contexts = Contexts(model, LEAST_UNK_LOG_PROB)
        self._searches_at_once = min(_MOST_SEARCHES, 1 + contexts.most_kept // _CONTEXTS_PER_SEARCH)
        splitter = _splitter(model, labels, watcher)
        self._prefixes = Prefixes(contexts, splitter, _hotwords(hotwords, labels))
        self._trials: list[Trial] = []
        self.judges_language = True

    def check(self, log_probs: Floats) -> None:
        """Whether the labels and the model fit one more clip."""
        self.labels.check_blank(self.labels.wins(log_probs))
        if self.judges_language:
            self.require_fit(trial_texts(log_probs, self.labels))

    def require_fit(self, texts: Sequence[str]) -> None:
        """The labels must turn the scores into text that the model can read and predict.

        `texts` are from `trial_texts`. The earlier ones count too, so one odd clip after good
        ones is not refused.
        """
        judged = {trial.text for trial in self._trials}
        texts = [text for text in dict.fromkeys(texts) if text not in judged]
        if not texts:
            return
        self._tokenizer.encode(texts)  # an ARPA file of subwords refuses whole words
        new_trials = self._tried(texts)
        trials = self._trials + new_trials
        paths = [cast(TrialText, text).path for text in texts]
        self._require_best_reading(paths, gain_nats(new_trials) + max(0, gain_nats(self._trials)))
        require_same_language(trials, _OR_OTHER_LABELS)
        self._trials = trials
        self.judges_language = len(trials) < TRIAL_CLIPS

    def _require_best_reading(self, paths: list[Ids], gain: float) -> None:
        """Where there is a doubt, see if the columns make far better text when read another way."""
        readings = []
        wins = np.bincount(np.concatenate(paths), minlength=len(self.labels.texts))
        commonest = int(wins.argmax())
        if commonest != self.labels.blank:
            readings += self.labels.with_other_blank(commonest)
        if gain < 0 and sum(len(self.labels.text_of(path)) for path in paths) >= _FEWEST_TO_SHIFT:
            readings += self.labels.shifted()
        best_gain = max(0, gain + _CLEAR_GAIN_NATS)
        other_remedy = ""
        if not wins[self.labels.blank] and not self.labels.texts[commonest]:
            # Another label that writes nothing is the blank. Only the order of the rest is unclear.
            best_gain = gain + _SLIGHT_GAIN_NATS
            other_remedy = f" If the first text is right, give only --blank column:{commonest}."
        advice = ""
        for labels, remedy in readings:
            texts = [labels.text_of(path)[:_TRIAL_CHARACTERS] for path in paths]
            other_gain = gain_nats(self._tried(texts))
            if other_gain > best_gain:
                best_gain = other_gain
                advice = f"Read in another way, they say {texts[0][:40]!r}. {remedy}"
        if advice:
            raise InputError(
                "The labels or the blank do not fit the scores, which now say "
                f"{self.labels.text_of(paths[0])[:40]!r}. {advice}{other_remedy}"
            )

    def _tried(self, texts: Sequence[str]) -> list[Trial]:
        return list(map(Trial, texts, self._prefixes.log_probs_of_beginnings(texts)))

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

    def found(self, clips: Sequence[tuple[Floats, Sequence[Decoding]]]) -> list[list[Found]]:
        """For each clip, a search with each of its settings."""
        searches = [self._sharing_a_root(settings) for _, settings in clips]
        readings = [
            (search, log_probs)
            for (log_probs, _), of_clip in zip(clips, searches, strict=True)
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


def _splitter(model: LanguageModel, labels: Labels, watcher: Watcher) -> SpellingSplitter:
    change_case = case_for_model(model, labels.alphabet, watcher)
    splitter = SpellingSplitter(model, labels.alphabet, change_case)
    if splitter.spaced and not labels.unspaced and " " not in labels.alphabet:
        warn("No label separates words, so each clip is one word. Name one with --separator.")
    if splitter.finds_words:
        watcher.note("The model knows whole words, so text is cut into the longest that fit.")
    return splitter


def _hotwords(phrases: Iterable[str], labels: Labels) -> Hotwords:
    has_spaces = " " in labels.alphabet
    spelt = []
    lacking = []
    for phrase in map(tidy, phrases):
        if labels.lacking(phrase):
            lacking.append(repr(phrase))
        else:
            spelt.append(phrase if has_spaces else phrase.replace(" ", ""))
    if lacking:
        warn(f"The labels cannot spell these hotwords, so they are left out: {some_of(lacking)}.")
    return Hotwords(spelt, match_anywhere=labels.unspaced)


def trial_texts(log_probs: Floats, labels: Labels) -> list[str]:
    """The clip's greedy text, unless it is empty or the recogniser was only guessing."""
    if not len(log_probs) or np.exp(log_probs.max(1)).mean() < _SURE_PROBABILITY:
        return []
    path = likeliest_labels(log_probs)
    text = TrialText(labels.text_of(path)[:_TRIAL_CHARACTERS])
    text.path = path
    return [text] if text else []
