"""Decoding all the clips of some files, with error rates and tuning."""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.decoder import TRIAL_CLIPS, trial_texts
from rnnlm_cli.inference.recognition.ctc.inputs.clips import Clip, read_clips
from rnnlm_cli.inference.recognition.ctc.inputs.labels import Labels, interpret, label_names
from rnnlm_cli.inference.recognition.ctc.processes import SearchProcesses
from rnnlm_cli.inference.recognition.ctc.search import Found, Hypothesis
from rnnlm_cli.inference.recognition.error_rates import ErrorRates, as_compared, counts_characters
from rnnlm_cli.inference.recognition.tuning import (
    Candidate,
    SearchResult,
    Weights,
    best_weights_for_search,
    held_out_weights_for_search,
)
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Decoding, search_options
from rnnlm_cli.system.machine import usable_cores

_MOST_PROCESSES = 4  # unless more are asked for: each has its own copy of the model
_FRAMES_PER_PROCESS = 2500  # fewer would not repay its start


class ClipSet:
    """The clips are read again for each pass, so that only a few are in memory."""

    def __init__(
        self,
        files: list[Path],
        labels: Path,
        references: dict[str, str],
        given: Given,
        watcher: Watcher,
    ) -> None:
        """Checks every clip, so that a fault shows before the long work."""
        self._files = files
        self._given = given
        self._watcher = watcher
        self._options = search_options(Decoding, given)
        self._tuned = False
        self._held_out_errors: list[int] = []  # each clip's, with weights tuned on other clips
        self.trial_texts: list[str] = []  # from across the clips, to judge the model by
        self._errors: list[tuple[int, int, int]] = []  # greedy, decoded, and the least in the beam
        self.ids: list[str] = []
        self._frames = 0
        self.labels = self._check_clips(labels)
        self._rates: ErrorRates | None = None
        if references:
            self._check_references(references)
            self._rates = ErrorRates(self.ids, references)

    def _check_clips(self, labels_path: Path) -> Labels:
        """Note the clips' ids and frames. Their width helps to tell what the labels mean."""
        names = label_names(labels_path)
        blank = self._given.get("blank")
        separator = self._given.get("separator")
        labels = None
        first_clip_by_width: dict[int, str] = {}
        kinds = set()
        texts = []
        wins = np.zeros(len(names) + 1, np.int64)  # the blank may be a further column
        for clip in read_clips(self._files):
            self.ids.append(clip.id)
            frames, width = clip.log_probs.shape
            if not frames:
                continue
            if labels is None or width not in first_clip_by_width:
                labels = interpret(names, width, blank, separator, f"Clip {clip.id}")
                first_clip_by_width[width] = clip.id
            if len(first_clip_by_width) > 1:
                differing = some_of(list(first_clip_by_width.values()))
                raise InputError(f"Clips {differing} differ in their columns.")
            kinds.add(clip.kind)
            wins[:width] += labels.wins(clip.log_probs)
            self._frames += frames
            texts += trial_texts(clip.log_probs, labels)
        if labels is None:
            labels = interpret(names, None, blank, separator, "")

        clips = "1 clip" if len(self.ids) == 1 else f"{len(self.ids):,} clips"
        kind = " and ".join(sorted(kinds)) or "no frames"
        self._watcher.note(f"{clips} of {kind}, labelled by {labels_path}.")
        self._watcher.note(labels.description)
        labels.check_blank(wins)
        self.trial_texts = texts[:: 1 + len(texts) // TRIAL_CLIPS]
        return labels

    def _check_references(self, references: dict[str, str]) -> None:
        lacking = [id_ for id_ in self.ids if id_ not in references]
        if lacking:
            raise InputError(
                f"These clips have no reference: {some_of(lacking)}. References are lines of "
                f"`id words`, and the first id there is {next(iter(references))}."
            )
        text = " ".join(references[id_] for id_ in self.ids)
        unwritable = sorted(self.labels.lacking(as_compared(text, counts_characters([text]))))
        if unwritable:
            warn(
                "The references have characters that the labels cannot write, so words with them "
                f"always count as errors: {some_of(list(map(repr, unwritable)))}."
            )

    @property
    def processes(self) -> int:
        useful = min(usable_cores(), _MOST_PROCESSES, self._frames // _FRAMES_PER_PROCESS)
        return max(1, min(self._given.get("threads", useful), len(self.ids)))

    def _pass(
        self,
        stage: str,
        searchers: SearchProcesses,
        settings_for: Callable[[str], Sequence[Decoding]],
    ) -> Iterator[tuple[Clip, list[Found]]]:
        results = searchers.searched(read_clips(self._files), self._frames, settings_for)
        for done, result in enumerate(results, 1):
            yield result
            self._watcher.worked(stage, done, len(self.ids))

    def tune(self, searchers: SearchProcesses) -> None:
        rates = self._rates
        if not rates or all(name in self._given for name in Weights._fields):
            return

        first_pass: list[SearchResult] = []

        def search(all_weights: list[Weights], pass_number: int) -> Iterator[SearchResult]:
            whole_beam = dataclasses.replace(self._options, nbest=self._options.beam)
            settings = [_with_weights(whole_beam, weights) for weights in all_weights]
            stage = f"Tuning, pass {pass_number}"
            for clip, searches in self._pass(stage, searchers, lambda _: settings):
                for weights, found in zip(all_weights, searches, strict=True):
                    candidates = {}
                    for hypothesis in found.hypotheses:
                        errors = rates.errors(clip.id, hypothesis.text)
                        candidates[hypothesis.text] = _candidate(hypothesis, weights, errors)
                    result = SearchResult(clip.id, weights, candidates)
                    if pass_number == 1:
                        first_pass.append(result)
                    yield result

        start = Weights(self._options.lm_weight, self._options.word_bonus)
        best = best_weights_for_search(search, start, fixed=self._given)
        self._options = _with_weights(self._options, best)
        self._tuned = True

        held_out = held_out_weights_for_search(first_pass, start, fixed=self._given)
        if held_out:
            settings = {id_: [_with_weights(self._options, held_out[id_])] for id_ in self.ids}
            for clip, (found,) in self._pass("Cross-validating", searchers, settings.__getitem__):
                self._held_out_errors.append(rates.errors(clip.id, found.transcript.text))

    def decoded(self, searchers: SearchProcesses) -> Generator[tuple[str, Found], None, None]:
        """Each clip's id, and what the search found."""
        options = self._options
        for clip, (found,) in self._pass("Decoding", searchers, lambda _: [options]):
            if self._rates:
                greedy_errors = self._rates.errors(clip.id, self.labels.greedy(clip.log_probs))
                errors = [self._rates.errors(clip.id, each.text) for each in found.hypotheses]
                self._errors.append((greedy_errors, errors[0], min(errors)))
            yield clip.id, found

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
            if self._held_out_errors:
                after = np.array(self._held_out_errors)
                oracle = np.minimum(oracle, after)
            elif self._tuned:
                after = None
            report |= self._rates.report(before, after, oracle)
            report["tuned"] = self._tuned
        return report


def _with_weights(options: Decoding, weights: Weights) -> Decoding:
    return dataclasses.replace(options, lm_weight=weights.lm_weight, word_bonus=weights.word_bonus)


def _candidate(hypothesis: Hypothesis, weights: Weights, errors: int) -> Candidate:
    weighted = weights.lm_weight * hypothesis.log_prob + weights.word_bonus * hypothesis.words
    return Candidate(hypothesis.score - weighted, hypothesis.log_prob, hypothesis.words, errors)
