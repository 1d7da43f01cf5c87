"""An epoch of batches in which every token is a target exactly once."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import PAD, Ids
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.buckets import length_buckets, rounded_up
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.training.plan.cost import first_batch_tokens, growth_points

# Sequences are shuffled and bucketed a pool at a time, which bounds memory. A pool is made of
# runs of neighbours from all over the corpus.
_RUN, _POOL_RUNS = 256, 256
# A stream is cut into stretches of about this many tokens, which are shuffled. Short ones keep
# one batch unlike the next. The state is carried across the cuts, as it never restarts in use.
_STRETCH = 1024
# With fewer rows than this, a CPU spends its time fetching weights.
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Batch:
    inputs: NDArray[Any]  # [time, batch, ...]
    targets: NDArray[Any]  # [time, batch, ...]
    tokens: int  # targets that are not padding
    continues: bool = False  # starts from the state in which the previous batch ended
    growth: int = 1  # it is so many times the usual size


class _Rows(NamedTuple):
    """The sequences that are read side by side."""

    starts: Ids  # in the store
    lengths: Ids
    labels: Ids | None = None
    follow_others: bool = False  # they begin in the state that the rows before them ended in
    growth: int = 1


class TextBatches:
    def __init__(self, store: TokenStore, settings: Settings, start: int) -> None:
        self._store, self._settings, self._start = store, settings, start
        self._stream = not settings.mode.restarts
        self.usual_tokens = first_batch_tokens(settings, store.tokens, store.sequences)
        self._growth_points = growth_points(self.usual_tokens, settings.batch_growth)

    @property
    def most_tokens(self) -> int:
        """No batch is larger, even with its padding."""
        window = min(self._settings.bptt, rounded_up(self._store.tokens))
        rows = self._settings.batch_size if self._stream else _FEWEST_ROWS
        return self._settings.batch_growth * (max(self.usual_tokens, rows * window) + window)

    def epoch(self, epoch: int, skip: int = 0, tokens_read: int = 0) -> Iterator[Batch]:
        """Less the first `skip` batches. Their size depends on the `tokens_read` before them."""
        for rows, times in itertools.islice(self._windows(epoch, tokens_read), skip, None):
            yield self._batch(rows, np.arange(times.start, times.stop))

    def position_after(self, tokens: int) -> tuple[int, int]:
        """The epoch, and the batch in it, that come after so many tokens."""
        epoch, left = divmod(tokens, self._store.tokens)
        for batch, (rows, times) in enumerate(self._windows(epoch, tokens - left)):
            left -= int((rows.lengths.clip(times.start, times.stop) - times.start).sum())
            if left < 0:
                return epoch, batch
        return epoch + 1, 0

    def _windows(self, epoch: int, tokens_read: int) -> Iterator[tuple[_Rows, range]]:
        """For each batch: its sequences, and its span of time steps in them."""
        random = np.random.default_rng([self._settings.seed, epoch])
        groups = self._stretches if self._stream else self._buckets
        for rows in groups(random, tokens_read):
            longest = int(rows.lengths.max())
            size = self._settings.bptt
            if not self._stream:  # windows of even size, padded to a usual shape
                windows = math.ceil(longest / size)
                size = min(size, rounded_up(math.ceil(longest / windows)))
            for first in range(0, longest, size):
                yield rows, range(first, first + min(size, rounded_up(longest - first)))

    def _batch(self, rows: _Rows, times: Ids) -> Batch:
        positions = rows.starts + np.arange(times[0] - 1, times[-1] + 1)[:, None]
        ids = self._store.ids[positions % self._store.tokens]
        real = times[:, None] < rows.lengths
        inputs = ids[:-1]
        targets = np.where(real, ids[1:], PAD)
        if times[0] == 0 and not self._stream:
            inputs[0] = self._start if rows.labels is None else rows.labels
        continues = rows.follow_others or bool(times[0])
        return Batch(inputs, targets, int(real.sum()), continues, rows.growth)

    def _stretches(self, random: np.random.Generator, tokens_read: int) -> Iterator[_Rows]:
        """The stream as a ring, cut at a new place each epoch."""
        tokens, window = self._store.tokens, self._settings.bptt
        rows = min(self._settings.batch_size, math.ceil(tokens / window))
        length = window * math.ceil(_STRETCH / window)
        count = tokens // (rows * length) * rows
        cut = random.integers(tokens)
        starts = cut + length * random.permutation(count)
        done = last_size = 0
        while done < count:
            growth = 1 + bisect.bisect(self._growth_points, tokens_read + done * length)
            group = starts[done : done + growth * rows]
            size = len(group)
            yield _Rows(group, np.full(size, length), None, size == last_size, size // rows)
            done, last_size = done + size, size

        whole, size = count * length, last_size or rows  # the same rows share out what is left
        edges = cut + whole + np.arange(size + 1) * (tokens - whole) // size
        yield _Rows(edges[:-1], np.diff(edges), None, count > 0, size // rows)

    def _buckets(self, random: np.random.Generator, tokens_read: int) -> Iterator[_Rows]:
        count = self._store.sequences
        runs = random.permutation(math.ceil(count / _RUN))
        for pool in np.array_split(runs, math.ceil(len(runs) / _POOL_RUNS)):
            members = (pool[:, None] * _RUN + np.arange(_RUN)).ravel()
            members = random.permutation(members[members < count])
            ends = tokens_read + self._store.spans(members)[1].cumsum()
            tokens_read = int(ends[-1])
            parts = np.split(members, ends.searchsorted(self._growth_points))
            for growth, part in enumerate(parts, start=1):
                if len(part):
                    yield from self._of_like_length(part, growth, random)

    def _of_like_length(
        self, members: Ids, growth: int, random: np.random.Generator
    ) -> Iterator[_Rows]:
        starts, lengths = self._store.spans(members)
        fewest = growth * min(_FEWEST_ROWS, self._settings.batch_size)
        tokens = growth * self.usual_tokens
        groups = list(length_buckets(lengths, tokens, self._settings.bptt, fewest))
        for index in random.permutation(len(groups)):
            group = groups[index]
            labels = self._store.first_inputs(members[group])
            yield _Rows(starts[group], lengths[group], labels, growth=growth)
