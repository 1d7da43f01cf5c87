"""One model and one set of labels, ready to decode clips."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.ctc.prefixes import Prefixes
from rnnlm_cli.inference.recognition.ctc.search import Transcript, search
from rnnlm_cli.inference.recognition.model_fit import Trial, require_same_language, shows_language
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.sequences import read_texts

_SHARED_FRAMES = 3000  # the tree of a longer clip is too large to keep whole
TRIAL_CLIPS = 20  # enough to show whether the model knows the language
_TRIAL_CHARACTERS = 200  # of each
_SURE_PROBABILITY = 0.5


class Decoder:
    def __init__(
        self, model: LanguageModel, labels: Labels, hotwords: Iterable[str], watcher: Watcher
    ) -> None:
        self._labels = labels
        self._prefixes = Prefixes(model, labels, hotwords, watcher)
        self._trials: list[Trial] = []
        self._unjudged_texts: list[str] = []
        self.judges_language = True

    def require_same_language(self, texts: Sequence[str]) -> None:
        """The earlier texts count too, so one odd clip after good ones is not refused."""
        texts = list(dict.fromkeys([*self._unjudged_texts, *texts]))
        if not shows_language(texts):
            self._unjudged_texts = texts
            return
        self._unjudged_texts = []
        log_probs = self._prefixes.log_probs_of_beginnings(texts)
        trials = [*self._trials, *map(Trial, texts, log_probs)]
        require_same_language(trials)
        self._trials = trials
        self.judges_language = len(trials) < TRIAL_CLIPS

    def transcripts(
        self, log_probs: Floats, settings: Sequence[Decoding]
    ) -> Iterator[list[Transcript]]:
        """A search with each of the settings. They share what the model has computed."""
        if self.judges_language:
            self.require_same_language(trial_texts(log_probs, self._labels))
        shared_root = None
        if len(settings) > 1 and len(log_probs) <= _SHARED_FRAMES:
            shared_root = self._prefixes.root()
        for options in settings:
            yield search(log_probs, self._labels, self._prefixes, shared_root, options)


def trial_texts(log_probs: Floats, labels: Labels) -> list[str]:
    """The clip's greedy text, unless it is empty or the recogniser was only guessing."""
    if not len(log_probs) or np.exp(log_probs.max(1)).mean() < _SURE_PROBABILITY:
        return []
    text = labels.greedy(log_probs)[:_TRIAL_CHARACTERS]
    return [text] if text else []


def search_options(given: Given) -> Decoding:
    options = Decoding.among(given)
    if options.nbest > options.beam and "beam" in given:
        raise InputError(f"--nbest {options.nbest} needs a --beam of at least {options.nbest}.")
    return dataclasses.replace(options, beam=max(options.beam, options.nbest))


def read_hotwords(path: Path, reading: Reading) -> list[str]:
    plain = Reading(encoding=reading.encoding, encoding_errors=reading.encoding_errors)
    hotwords = []
    for block in read_texts([path], plain, "line"):
        hotwords += block
    for line in hotwords:
        if "\t" in line.strip():
            raise InputError(f"{path} has columns, as in {line[:40]!r}. Put one name on each line.")
    return hotwords
