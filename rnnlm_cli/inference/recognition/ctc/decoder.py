"""One model and one set of labels, ready to decode clips."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.labels import Labels, likeliest_labels
from rnnlm_cli.inference.recognition.ctc.prefixes import Prefixes
from rnnlm_cli.inference.recognition.ctc.search import Transcript, search
from rnnlm_cli.inference.recognition.model_fit import Trial, gain_nats, require_same_language
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.sequences import read_texts

_SHARED_FRAMES = 3000  # the tree of a longer clip is too large to keep whole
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
        self._labels = labels
        self._prefixes = Prefixes(model, labels, hotwords, watcher)
        self._trials: list[Trial] = []
        self.judges_language = True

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
        wins = np.bincount(np.concatenate(paths), minlength=len(self._labels.texts))
        commonest = int(wins.argmax())
        if commonest != self._labels.blank:
            readings += self._labels.with_other_blank(commonest)
        if gain < 0 and sum(len(self._labels.text_of(path)) for path in paths) >= _FEWEST_TO_SHIFT:
            readings += self._labels.shifted()
        best_gain = max(0, gain + _CLEAR_GAIN_NATS)
        other_remedy = ""
        if not wins[self._labels.blank] and not self._labels.texts[commonest]:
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
                f"{self._labels.text_of(paths[0])[:40]!r}. {advice}{other_remedy}"
            )

    def _tried(self, texts: Sequence[str]) -> list[Trial]:
        return list(map(Trial, texts, self._prefixes.log_probs_of_beginnings(texts)))

    def transcripts(
        self, log_probs: Floats, settings: Sequence[Decoding]
    ) -> Iterator[list[Transcript]]:
        """A search with each of the settings. They share what the model has computed."""
        if self.judges_language:
            self.require_fit(trial_texts(log_probs, self._labels))
        shared_root = None
        if len(settings) > 1 and len(log_probs) <= _SHARED_FRAMES:
            shared_root = self._prefixes.root()
        for options in settings:
            yield search(log_probs, self._labels, self._prefixes, shared_root, options)


def trial_texts(log_probs: Floats, labels: Labels) -> list[str]:
    """The clip's greedy text, unless it is empty or the recogniser was only guessing."""
    if not len(log_probs) or np.exp(log_probs.max(1)).mean() < _SURE_PROBABILITY:
        return []
    path = likeliest_labels(log_probs)
    text = TrialText(labels.text_of(path)[:_TRIAL_CHARACTERS])
    text.path = path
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
