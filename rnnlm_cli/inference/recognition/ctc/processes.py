"""Sharing the clips out among processes. The search is mostly Python, so threads would not help."""

import contextlib
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.clips import Clip
from rnnlm_cli.inference.recognition.ctc.decoder import Decoder
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.ctc.search import Transcript
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Decoding

Found = list[list[Transcript]]  # for each of the settings
_WAITING = 4  # clips for each process, so that a long clip does not hold the others up
_decoder: Decoder  # of a helper process


class SearchProcesses:
    """With a `count` of 1, this process searches. Otherwise it only hands the clips out."""

    def __init__(
        self,
        model: LanguageModel,
        labels: Labels,
        hotwords: list[str],
        trial_texts: list[str],
        count: int,
        watcher: Watcher,
    ) -> None:
        self._decoder = Decoder(model, labels, hotwords, watcher)
        self._decoder.require_fit(trial_texts)
        self._decoder.judges_language = False  # those texts stand for all the clips
        self._count = count
        self._helper_arguments = (model, labels, hotwords)

    def searched(
        self, clips: Iterable[Clip], settings_for: Callable[[str], Sequence[Decoding]]
    ) -> Iterator[tuple[Clip, Found]]:
        """In the order of the clips. `settings_for` is given the id of each."""
        if self._count == 1:
            for clip in clips:
                yield clip, list(self._decoder.transcripts(clip.log_probs, settings_for(clip.id)))
            return
        waiting: deque[tuple[Clip, Future[Found]]] = deque()
        with self._pool() as pool:
            for clip in clips:
                waiting.append((clip, _submit(pool, clip, settings_for(clip.id))))
                if len(waiting) == _WAITING * self._count:
                    clip, future = waiting.popleft()
                    yield clip, future.result()
            for clip, future in waiting:
                yield clip, future.result()

    @contextlib.contextmanager
    def _pool(self) -> Iterator[ProcessPoolExecutor]:
        context = multiprocessing.get_context("spawn")
        other_children = set(multiprocessing.active_children())
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the helpers; our numpy has read it already
        with ProcessPoolExecutor(
            self._count, context, _start_helper, self._helper_arguments
        ) as pool:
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


def _submit(pool: ProcessPoolExecutor, clip: Clip, settings: Sequence[Decoding]) -> Future[Found]:
    """This may start a helper. Helpers must ignore Ctrl-C, which the first process answers."""
    usual_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return pool.submit(_search, clip.log_probs, settings)
    finally:
        signal.signal(signal.SIGINT, usual_handler)


def _start_helper(model: LanguageModel, labels: Labels, hotwords: list[str]) -> None:
    global _decoder
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with warnings.catch_warnings(action="ignore"):  # the first process has shown them
        _decoder = Decoder(model, labels, hotwords, Watcher())
    _decoder.judges_language = False


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _search(log_probs: Floats, settings: Sequence[Decoding]) -> Found:
    return list(_decoder.transcripts(log_probs, settings))
