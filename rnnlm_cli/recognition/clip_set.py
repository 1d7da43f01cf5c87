"""Decoding all the clips of some files, with error rates and tuning.

Processes share the clips out. The search is mostly Python, so threads would not help.
"""

import dataclasses
import functools
import gc
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.helpers import WAITING, helpers
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.decoder import Decoder, trial_paths
from rnnlm_cli.recognition.error_rates import ErrorRates, Weights, coarse_grid, tune
from rnnlm_cli.recognition.guard import TRIAL_TEXTS
from rnnlm_cli.recognition.labels import Labels, interpret, label_names
from rnnlm_cli.recognition.scores import Clip, read_clips
from rnnlm_cli.recognition.search import Found, combined, searches_for
from rnnlm_cli.settings.inference import Decoding, Labelling, with_room_for_list
from rnnlm_cli.settings.training import Running
from rnnlm_cli.system import usable_cores
from rnnlm_cli.text.buckets import in_groups

_MOST_PROCESSES = 4  # unless more are asked for: each has its own copy of the model
_FRAMES_PER_PROCESS = 2500  # fewer would not repay its start

_MOST_FRAMES = 40_000  # in a task. With more clips, the model's batches are larger
_MOST_NUMBERS = 10_000_000


class ClipSet:
    """The clips are read again for each pass, so that only a few are in memory."""

    def __init__(
        self,
        files: list[Path],
        labels: Path,
        references: dict[str, str],
        options: Decoding,
        labelling: Labelling,
        watcher: Watcher,
    ) -> None:
        """Checks every clip, so that a fault shows before the long work."""
        self._files = files
        self._watcher = watcher
        self._options = with_room_for_list(options)
        self._tuned = False
        self._held_out_errors: Floats | None = None  # with weights tuned on other clips
        self._trial_paths: list[Ids] = []  # from across the clips, to judge the model by
        self._errors: list[tuple[int, int, int]] = []  # greedy, decoded, and the least in the beam
        self.ids: list[str] = []
        self._frames = 0
        found_labels = self._check_clips(labels, labelling)
        texts = [found_labels.text_of(path) for path in self._trial_paths]
        self._labels = found_labels.as_used_in("\n".join(texts))
        self._rates = self._error_rates(references, texts) if references else None

    def _check_clips(self, labels_path: Path, labelling: Labelling) -> Labels:
        """Note the clips' ids and frames. Their width helps to tell what the labels mean."""
        names = label_names(labels_path)
        blank = labelling.flags().get("blank")
        separator = labelling.flags().get("separator")
        labels = None
        kinds = set()
        paths = []
        for clip in read_clips(self._files):
            self.ids.append(clip.id)
            frames, width = clip.log_probs.shape
            if not frames:
                continue
            labels = labels or interpret(names, width, blank, separator, f"Clip {clip.id}")
            if width != len(labels.texts):
                counts = f"{width:,} columns, and there are {len(labels.texts):,} labels"
                raise InputError(f"Clip {clip.id} has {counts}, as in the clips before it.")
            kinds.add(clip.kind)
            self._frames += frames
            paths += trial_paths(clip.log_probs)
        labels = labels or interpret(names, None, blank, separator, "")

        clips = "1 clip" if len(self.ids) == 1 else f"{len(self.ids):,} clips"
        kind = " and ".join(sorted(kinds)) or "no frames"
        self._watcher.note(f"{clips} of {kind}, labelled by {labels_path}.")
        self._watcher.note(labels.description)
        self._trial_paths = paths[:: 1 + len(paths) // TRIAL_TEXTS]
        return labels

    def _error_rates(self, references: dict[str, str], texts: list[str]) -> ErrorRates:
        lacking = [id_ for id_ in self.ids if id_ not in references]
        if lacking:
            raise InputError(
                f"These clips have no reference: {some_of(lacking)}. References are lines of "
                f"`id words`, and the first id there is {next(iter(references))}."
            )
        rates = ErrorRates(self.ids, references, texts)
        spoken = "".join(rates.units(" ".join(references.values())))
        unwritable = sorted(self._labels.lacking(spoken))
        if unwritable:
            warn(
                "The references have characters that the labels cannot write, so words with them "
                f"always count as errors: {some_of(list(map(repr, unwritable)))}."
            )
        return rates

    def decoded(
        self, model: LanguageModel, hotwords: list[str], running: Running, tunes: bool
    ) -> Generator[tuple[str, Found], None, None]:
        """Each clip's id, and what the search found."""
        self._decoder = Decoder(model, self._labels, hotwords)
        self._decoder.require_fit(self._trial_paths)
        useful = min(usable_cores(), _MOST_PROCESSES, self._frames // _FRAMES_PER_PROCESS)
        wanted = running.choose("it pays", threads=max(1, useful)).threads
        self._processes = max(1, min(wanted, len(self.ids)))
        if tunes and self._rates:
            self._tune(self._rates)
        for clip, searches in self._pass("Decoding", searches_for(self._options)):
            found = combined(searches)
            if self._rates:
                greedy_errors = self._rates.errors(clip.id, self._labels.greedy(clip.log_probs))
                errors = [self._rates.errors(clip.id, each.text) for each in found.hypotheses]
                self._errors.append((greedy_errors, errors[0], min(errors)))
            yield clip.id, found

    def _tune(self, rates: ErrorRates) -> None:
        options = self._options
        grid = coarse_grid(Weights(options.lm_weight, options.word_bonus), options.flags())
        if len(grid) == 1:  # both weights were given
            return
        settings = [dataclasses.replace(options, nbest=0, **each._asdict()) for each in grid]
        errors = [
            [rates.errors(clip.id, found.transcript.text) for found in searches]
            for clip, searches in self._pass("Tuning", settings)
        ]
        by_weights = dict(zip(grid, np.array(errors).T, strict=True))
        best, self._held_out_errors = tune(by_weights.__getitem__, grid, rates.has_reference)
        self._options = dataclasses.replace(options, **best._asdict())
        self._tuned = True

    def _pass(self, stage: str, settings: list[Decoding]) -> Iterator[tuple[Clip, list[Found]]]:
        """Each clip in turn, searched with each of the settings."""
        most_frames = min(_MOST_FRAMES, _MOST_NUMBERS // len(self._labels.texts))
        own_frames = self._frames / self._processes
        rounds = math.ceil(own_frames * len(settings) / most_frames) or 1
        clips = read_clips(self._files)
        groups = in_groups(clips, lambda clip: len(clip.log_probs), own_frames / rounds)
        if self._processes == 1:
            results = ((group, _search(self._decoder, group, settings)) for group in groups)
        else:
            results = self._in_processes(groups, settings)
        searched = (pair for group, found in results for pair in zip(group, found, strict=True))
        for done, pair in enumerate(searched, 1):
            yield pair
            self._watcher.worked(stage, done, len(self.ids))

    def _in_processes(
        self, groups: Iterable[list[Clip]], settings: list[Decoding]
    ) -> Generator[tuple[list[Clip], list[list[Found]]], None, None]:
        search = functools.partial(_search, self._decoder)
        waiting: deque[tuple[list[Clip], Future[list[list[Found]]]]] = deque()
        with helpers(self._processes, search, "--threads") as submit:
            for group in groups:
                waiting.append((group, submit(group, settings)))
                if len(waiting) == WAITING * self._processes:
                    group, future = waiting.popleft()
                    yield group, future.result()
            for group, future in waiting:
                yield group, future.result()

    def report(self) -> dict[str, object]:
        report: dict[str, object] = {
            "utterances": len(self.ids),
            "frames": self._frames,
            "beam": self._options.beam,
            "lm_weight": self._options.lm_weight,
            "word_bonus": self._options.word_bonus,
        }
        if self._rates:
            before, after, oracle = np.array(self._errors).T
            if self._tuned:
                after = self._held_out_errors
            if after is not None:
                oracle = np.minimum(oracle, after)
            report |= self._rates.report(before, after, oracle)
            report["tuned"] = self._tuned
        return report


def _search(decoder: Decoder, clips: list[Clip], settings: Sequence[Decoding]) -> list[list[Found]]:
    """The search makes many objects and no cycles, so looking for garbage would only cost time."""
    gc.disable()
    try:
        return decoder.found([clip.log_probs for clip in clips], settings)
    finally:
        gc.freeze()  # or the next object would start a look through all that are left
        gc.enable()
