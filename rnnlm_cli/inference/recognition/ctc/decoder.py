"""One model and one set of labels, ready to decode clips."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.ctc.prefixes import Prefixes
from rnnlm_cli.inference.recognition.ctc.search import Transcript, search
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.sequences import read_texts

_SHARED_FRAMES = 3000  # the tree of a longer clip is too large to keep whole


class Decoder:
    def __init__(
        self, model: LanguageModel, labels: Labels, hotwords: Iterable[str], watcher: Watcher
    ) -> None:
        self._labels = labels
        self._prefixes = Prefixes(model, labels, hotwords, watcher)

    def transcripts(
        self, log_probs: Floats, settings: Sequence[Decoding]
    ) -> Iterator[list[Transcript]]:
        """A search with each of the settings. They share what the model has computed."""
        shared_root = None
        if len(settings) > 1 and len(log_probs) <= _SHARED_FRAMES:
            shared_root = self._prefixes.root()
        for options in settings:
            yield search(log_probs, self._labels, self._prefixes, shared_root, options)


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
