"""Decoding a recording while its frames arrive."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.recognition.ctc.decoder import Decoder, trial_paths
from rnnlm_cli.recognition.ctc.inputs.clips import (
    as_frames,
    looks_like_padding,
    require_finite,
)
from rnnlm_cli.recognition.ctc.inputs.labels import Labels
from rnnlm_cli.recognition.ctc.inputs.scales import StreamScale
from rnnlm_cli.recognition.ctc.search import Search
from rnnlm_cli.recognition.ctc.transcript import Transcript
from rnnlm_cli.settings.inference import Decoding

_PLACE = "The stream"
_FIRST_FRAMES = 16  # they show the kind of scores. No word is final so early
_FIRST_CHARACTERS = 24  # they show whether words that need no spaces have them
_TRIAL_FRAMES = 500  # are checked together, as one clip is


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
        self._scale = StreamScale(_PLACE)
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
            self._scale.judge(scores[:_FIRST_FRAMES])
            log_probs = self._scale.log_probs(scores)
            text = decoder.labels.greedy(log_probs[:_TRIAL_FRAMES])[:_FIRST_CHARACTERS]
            labels = decoder.labels.as_used_in(text)
            if labels != decoder.labels:
                decoder = self._decoder = self._decoder_for(labels)
            search = decoder.search(self._options)
            self._unchecked = []
            self._first_scores = [scores] if _shows_too_little(frames, text, labels) else []
        else:
            log_probs = self._scale.log_probs(scores)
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
