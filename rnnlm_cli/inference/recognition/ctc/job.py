"""Decoding all the clips of some files, with error rates and tuning."""

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.clips import Clip, read_clips
from rnnlm_cli.inference.recognition.ctc.decoder import search_options
from rnnlm_cli.inference.recognition.ctc.labels import interpret, label_names
from rnnlm_cli.inference.recognition.ctc.processes import Found, Searchers
from rnnlm_cli.inference.recognition.ctc.tuning import WEIGHTS, Pool
from rnnlm_cli.inference.recognition.error_rates import Judge
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.system.machine import usable_cores

_MOST_PROCESSES = 4  # unless more are asked for: each has its own copy of the model
_FRAMES_PER_PROCESS = 2500  # fewer would not repay its start


class Job:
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
        self._files, self._given, self._watcher = files, given, watcher
        self._options, self._tuned = search_options(given), False
        self._errors: list[tuple[int, int, int]] = []  # greedy, decoded, and the least in the beam
        names, ids, kinds, widths = label_names(labels), [], set(), {}
        counts = np.zeros(len(names) + 1, np.int64)

        def interpreted(columns: int | None, place: str) -> None:
            self.labels = interpret(
                names, columns, given.get("blank"), given.get("separator"), place
            )

        for clip in read_clips(files):
            ids.append(clip.id)
            if not len(clip.log_probs):
                continue
            if (width := clip.log_probs.shape[1]) not in widths:
                interpreted(width, f"Clip {clip.id}")
                widths[width] = clip.id
            if len(widths) > 1:
                raise InputError(f"Clips {some_of(list(widths.values()))} differ in their columns.")
            kinds.add(clip.kind)
            counts[:width] += self.labels.counts(clip.log_probs)
        if not widths:
            interpreted(None, "")
        self._clips, self._frames = len(ids), int(counts.sum())
        kind = " and ".join(sorted(kinds)) or "no frames"
        watcher.note(f"{len(ids):,} clip{'s' * (len(ids) > 1)} of {kind}, labelled by {labels}.")
        watcher.note(self.labels.found)
        self.labels.check_blank(counts)
        if references and (lacking := [id_ for id_ in ids if id_ not in references]):
            raise InputError(
                f"These clips have no reference: {some_of(lacking)}. References are lines of "
                f"`id words`, and the first id there is {next(iter(references))}."
            )
        if odd := self.labels.lacking("".join(references.get(id_, "") for id_ in ids)):
            warn(
                "The references have characters that the labels cannot write, so words with them "
                f"always count as errors: {some_of(list(map(repr, sorted(odd))))}."
            )
        self._judge = Judge(ids, references) if references else None

    @property
    def processes(self) -> int:
        useful = min(usable_cores(), _MOST_PROCESSES, self._frames // _FRAMES_PER_PROCESS)
        return max(1, min(self._given.get("threads", useful), self._clips))

    def _pass(
        self, stage: str, searchers: Searchers, settings: Sequence[Decoding]
    ) -> Iterator[tuple[Clip, Found]]:
        for done, result in enumerate(searchers.searched(read_clips(self._files), settings), 1):
            yield result
            self._watcher.worked(stage, done, self._clips)

    def tune(self, searchers: Searchers) -> None:
        if not self._judge or not (free := [name for name in WEIGHTS if name not in self._given]):
            return
        pool = Pool(self._options, free)
        while settings := pool.next_settings():
            searched = self._pass(f"Tuning, pass {pool.passes}", searchers, settings)
            for number, (clip, searches) in enumerate(searched):
                for options, found in zip(settings, searches, strict=True):
                    errors = [self._judge.errors(clip.id, transcript.text) for transcript in found]
                    pool.add(number, options, found, errors)
        self._options, self._tuned = pool.best, True

    def lines(self, searchers: Searchers) -> Generator[str, None, None]:
        """`id words`, or with `nbest` the rows of a table that `rescore` reads."""
        options = self._options
        for clip, (found,) in self._pass("Decoding", searchers, [options]):
            if self._judge:
                texts = [self.labels.greedy(clip.log_probs), *(t.text for t in found)]
                greedy, *errors = (self._judge.errors(clip.id, text) for text in texts)
                self._errors.append((greedy, errors[0], min(errors)))
            if options.nbest:
                yield from (f"{clip.id}\t{t.score:.4f}\t{t.text}" for t in found[: options.nbest])
            else:
                yield f"{clip.id} {found[0].text}".rstrip()

    def report(self) -> dict[str, object]:
        report: dict[str, object] = {"utterances": self._clips, "frames": self._frames}
        report |= {name: getattr(self._options, name) for name in ("beam", *WEIGHTS)}
        if self._judge:
            report |= self._judge.report(*np.array(self._errors).T) | {"tuned": self._tuned}
        return report
