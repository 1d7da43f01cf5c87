"""One model and one set of labels, ready to decode clips or a stream of frames."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.guard import TRIAL_TEXTS, Guard, Style
from rnnlm_cli.recognition.labels import Labels, greedy_path
from rnnlm_cli.recognition.prefixes import Hotwords, Prefix, Prefixes, Waiting
from rnnlm_cli.recognition.scores import (
    Scale,
    as_frames,
    looks_like_padding,
    require_finite,
    scale_of,
)
from rnnlm_cli.recognition.search import Found, Search
from rnnlm_cli.recognition.transcript import Transcript
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.text.normalise import is_punctuation, tidy

_CONTEXTS_PER_SEARCH = 40  # whose predictions it may soon need again
_MOST_SEARCHES = 24  # at once. With more, the processor's cache no longer holds their beams
_TRIAL_LABELS = 600  # of each clip that the guard judges
_SURE_PROBABILITY = 0.5

_PLACE = "The stream"
_FIRST_FRAMES = 16  # they show the kind of scores. No word is final so early
_FIRST_CHARACTERS = 24  # they show whether words that need no spaces have them
_TRIAL_FRAMES = 500  # are checked together, as one clip is


class Decoder:
    def __init__(self, model: LanguageModel, labels: Labels, hotwords: list[str]) -> None:
        self._made_from = model, labels, hotwords
        self._tokenizer = model.tokenizer
        self.labels = labels
        style = Style(model)
        if style.spaced and not labels.letters_are_words and " " not in labels.alphabet:
            warn("No label separates words, so each clip is one word. Name one with --separator.")
        change_case = style.case_for(labels.alphabet)
        names = _hotwords(hotwords, labels)
        self._prefixes = Prefixes(model, style.spaced, change_case, labels.letters_are_words, names)
        searches_that_fit = 1 + self._prefixes.tree.most_kept // _CONTEXTS_PER_SEARCH
        self._searches_at_once = min(_MOST_SEARCHES, searches_that_fit)
        self._guard = Guard(self._prefixes, style.sample)
        self._judged: dict[str, Ids] = {}  # the paths that have passed, by their text

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own."""
        return Decoder, self._made_from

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


class Stream:
    """One recording. Get one from `Model.decoder`."""

    def __init__(
        self,
        labels_for: Callable[[int], Labels],
        decoder_for: Callable[[Labels], Decoder],
        options: Decoding,
    ) -> None:
        """`labels_for` is given the number of columns, which shows what the labels mean."""
        self._labels_for = labels_for
        self._decoder_for = decoder_for
        self._options = options
        self._decoder: Decoder | None = None
        self._search: Search | None = None
        self._scale: Scale  # of the first frames, which holds for the later ones
        self._scale_frames: Floats
        self._first_scores: list[Floats] = []
        self._unchecked: list[Floats] = []
        self._frames = 0
        self._transcript = Transcript("", [])
        self._is_finished = False

    def feed(self, frames: Any) -> Transcript:
        """Read the next `[frames, labels]` scores, and return the transcript so far."""
        if self._is_finished:
            raise InputError("This stream is finished. Get a new one from `model.decoder`.")
        scores = as_frames(frames, _PLACE)
        if not len(scores):
            return self._transcript
        require_finite(scores, _PLACE, self._frames)
        if looks_like_padding(scores[-1:]).any():
            warn("Frames of only 0 or -100 look like padding. A stream reads them as sound.")
        if self._decoder is None:
            self._decoder = self._decoder_for(self._labels_for(scores.shape[1]))
        decoder = self._decoder
        if scores.shape[1] != len(decoder.labels.texts):
            raise InputError(
                f"These frames have {scores.shape[1]:,} columns, and the stream's first had "
                f"{len(decoder.labels.texts):,}. Give scores shaped [frames, labels]."
            )

        frames = self._frames + len(scores)
        search = self._search
        if search is None or self._first_scores:
            # More frames may show other scores or other words, so the search starts again.
            scores = np.concatenate([*self._first_scores, scores])
            self._scale_frames = scores[:_FIRST_FRAMES].copy()
            self._scale = scale_of(self._scale_frames, _PLACE)
            log_probs = self._log_probs(scores)
            text = decoder.labels.greedy(log_probs[:_TRIAL_FRAMES])[:_FIRST_CHARACTERS]
            labels = decoder.labels.as_used_in(text)
            if labels != decoder.labels:
                decoder = self._decoder = self._decoder_for(labels)
            search = decoder.search(self._options)
            self._unchecked = []
            self._first_scores = [scores] if _shows_too_little(frames, text, labels) else []
        else:
            log_probs = self._log_probs(scores)
        self._check(decoder, log_probs)
        self._search, self._frames = search, frames
        decoder.read([(search, log_probs)])
        self._transcript = search.so_far()
        if self._first_scores:
            open_words = [replace(word, final=False) for word in self._transcript.words]
            self._transcript = Transcript(self._transcript.text, open_words)
        return self._transcript

    def finish(self) -> Transcript:
        """End the recording, and return its whole transcript."""
        if self._decoder and self._search and not self._is_finished:
            if self._unchecked:
                self._decoder.require_fit(trial_paths(np.concatenate(self._unchecked)))
            self._transcript = self._search.finish().transcript
        self._is_finished = True
        self._decoder = self._search = None
        return self._transcript

    def _log_probs(self, scores: Floats) -> Floats:
        if not self._scale.suits(scores):
            if self._scale.factor is None:
                raise InputError(
                    f"{_PLACE} began with {self._scale.kind}, and now has a frame that is negative "
                    "or all 0. Give one kind of scores throughout, without padding."
                )
            # The first frames were so sure that they also suited another scale.
            self._scale = scale_of(np.concatenate([self._scale_frames, scores]), _PLACE)
        return self._scale.log_probs(scores)

    def _check(self, decoder: Decoder, log_probs: Floats) -> None:
        """Wrong labels, or a model of another language, show only after some text."""
        unchecked = [*self._unchecked, log_probs]
        if sum(map(len, unchecked)) >= _TRIAL_FRAMES:
            decoder.require_fit(trial_paths(np.concatenate(unchecked)))
            unchecked = []
        self._unchecked = unchecked


def _shows_too_little(frames: int, text: str, labels: Labels) -> bool:
    """Whether the frames so far leave open what the scores are, or where the words end."""
    may_space_them = labels.word_spaces or (labels.letters_are_words and " " in labels.alphabet)
    if may_space_them and len(text) < _FIRST_CHARACTERS:
        return frames < _TRIAL_FRAMES
    return frames < _FIRST_FRAMES
