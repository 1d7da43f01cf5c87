"""Sharing the clips out among processes. The search is mostly Python, so threads would not help."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.recognition.ctc.decoder import Decoder
from rnnlm_cli.recognition.ctc.inputs.clips import Clip
from rnnlm_cli.recognition.ctc.inputs.labels import Labels
from rnnlm_cli.recognition.ctc.search import Found
from rnnlm_cli.settings.inference import Decoding
from rnnlm_cli.system.interrupts import stop_signals
from rnnlm_cli.text.buckets import in_groups

_MOST_FRAMES = 40_000  # in a task. With more clips, the model's batches are larger
_MOST_NUMBERS = 10_000_000
_WAITING = 2  # tasks for each process, so that a long one does not hold the others up
_decoder: Decoder  # of a helper process


class SearchProcesses:
    """With a `count` of 1, this process searches. Otherwise it only hands the clips out."""

    def __init__(
        self,
        model: LanguageModel,
        labels: Labels,
        hotwords: list[str],
        trial_paths: list[Ids],
        count: int,
    ) -> None:
        self._decoder = Decoder(model, labels, hotwords)
        self._decoder.require_fit(trial_paths)
        self._most_frames = min(_MOST_FRAMES, _MOST_NUMBERS // len(labels.texts))
        self._count = count
        self._decoder_arguments = (model, labels, hotwords)

    def searched(
        self, clips: Iterable[Clip], frames: int, settings: Sequence[Decoding]
    ) -> Iterator[tuple[Clip, list[Found]]]:
        """In the order of the clips, which have `frames` in all."""
        rounds = math.ceil(frames * len(settings) / self._count / self._most_frames) or 1
        groups = in_groups(clips, lambda clip: len(clip.log_probs), frames / self._count / rounds)

        if self._count == 1:
            for group in groups:
                yield from zip(group, _found(self._decoder, group, settings), strict=True)
            return
        waiting: deque[tuple[list[Clip], Future[list[list[Found]]]]] = deque()
        with self._pool() as pool:
            for group in groups:
                waiting.append((group, _submit(pool, group, settings)))
                if len(waiting) == _WAITING * self._count:
                    group, future = waiting.popleft()
                    yield from zip(group, future.result(), strict=True)
            for group, future in waiting:
                yield from zip(group, future.result(), strict=True)

    @contextlib.contextmanager
    def _pool(self) -> Iterator[ProcessPoolExecutor]:
        # A copy of this process starts at once. Other systems, and torch, do not survive copying.
        forks = sys.platform == "linux" and "torch" not in sys.modules
        context = multiprocessing.get_context("fork" if forks else "spawn")
        decoder = self._decoder if forks else self._decoder_arguments
        other_children = set(multiprocessing.active_children())
        with ProcessPoolExecutor(self._count, context, _start_helper, (decoder,)) as pool:
            try:
                yield pool
            except BrokenProcessPool as error:
                raise RnnlmError(
                    "A decoding process died, perhaps for lack of memory. Try --threads 1."
                ) from error
            except BaseException:  # do not wait for the clips that are under way
                for helper in set(multiprocessing.active_children()) - other_children:
                    helper.terminate()
                raise


def _submit(
    pool: ProcessPoolExecutor, clips: list[Clip], settings: Sequence[Decoding]
) -> Future[list[list[Found]]]:
    """This may start a helper. Helpers must ignore Ctrl-C, which the first process answers."""
    usual_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return pool.submit(_search, clips, settings)
    finally:
        signal.signal(signal.SIGINT, usual_handler)


def _start_helper(decoder: Decoder | tuple[LanguageModel, Labels, list[str]]) -> None:
    """A decoder cannot be sent to another process, but what it is made from can."""
    global _decoder
    for number in {*stop_signals()} - {signal.SIGINT}:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with warnings.catch_warnings(action="ignore"):  # the first process has shown them
        _decoder = decoder if isinstance(decoder, Decoder) else Decoder(*decoder)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _search(clips: list[Clip], settings: Sequence[Decoding]) -> list[list[Found]]:
    return _found(_decoder, clips, settings)


def _found(decoder: Decoder, clips: list[Clip], settings: Sequence[Decoding]) -> list[list[Found]]:
    """The search makes many objects and no cycles, so looking for garbage would only cost time."""
    gc.disable()
    try:
        return decoder.found([clip.log_probs for clip in clips], settings)
    finally:
        gc.freeze()  # or the next object would start a look through all that are left
        gc.enable()
