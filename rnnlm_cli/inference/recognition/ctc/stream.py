"""Decoding a recording while its frames arrive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.inference.recognition.ctc.decoder import Decoder
from rnnlm_cli.inference.recognition.ctc.inputs.clips import (
    as_frames,
    looks_like_padding,
    require_finite,
)
from rnnlm_cli.inference.recognition.ctc.inputs.scales import StreamScale
from rnnlm_cli.inference.recognition.ctc.search import Search
from rnnlm_cli.inference.recognition.ctc.transcript import Transcript
from rnnlm_cli.settings.inference import Decoding

_PLACE = "The stream"
_FIRST_FRAMES = 16  # they show the kind of scores. No word is final so early
_TRIAL_FRAMES = 500  # are checked together, as one clip is


class Stream:
    """One recording. Get one from `Model.decoder`."""

    def __init__(self, decoder_for: Callable[[int], Decoder], options: Decoding) -> None:
        """`decoder_for` is given the number of columns, which shows what the labels mean."""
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
        decoder = self._decoder = self._decoder or self._decoder_for(scores.shape[1])
        if scores.shape[1] != len(decoder.labels.texts):
            raise InputError(
                f"These frames have {scores.shape[1]:,} columns, and the stream's first had "
                f"{len(decoder.labels.texts):,}. Give scores shaped [frames, labels]."
            )

        frames = self._frames + len(scores)
        search = self._search
        if search is None or self._frames < _FIRST_FRAMES:
            # More frames may show that the scores are of another kind, so the search starts again.
            scores = np.concatenate([*self._first_scores, scores])
            self._scale.judge(scores[:_FIRST_FRAMES])
            search = decoder.search(self._options)
            self._unchecked = []
        log_probs = self._scale.log_probs(scores)
        self._check(decoder, log_probs)
        self._first_scores = [scores] if frames < _FIRST_FRAMES else []
        self._search, self._frames = search, frames
        decoder.read([(search, log_probs)])
        self._transcript = search.so_far()
        return self._transcript

    def finish(self) -> Transcript:
        """End the recording, and return its whole transcript."""
        if self._decoder and self._search and not self._is_finished:
            if self._unchecked:
                self._decoder.check(np.concatenate(self._unchecked))
            self._transcript = self._search.finish().transcript
        self._is_finished = True
        self._decoder = self._search = None
        return self._transcript

    def _check(self, decoder: Decoder, log_probs: Floats) -> None:
        """Wrong labels, or a model of another language, show only after some text."""
        if not decoder.judges_language:
            return
        unchecked = [*self._unchecked, log_probs]
        if sum(map(len, unchecked)) >= _TRIAL_FRAMES:
            decoder.check(np.concatenate(unchecked))
            unchecked = []
        self._unchecked = unchecked
