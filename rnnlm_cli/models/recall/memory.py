"""The tokens that a model has read, and where a context has appeared among them before.

Nothing here ever changes: reading makes a new memory, which shares most arrays with the old one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rnnlm_cli.arrays import Floats, Ids

ORDERS = (1, 2, 3, 4, 6, 10, 16)  # the lengths of the contexts that are looked for
LATEST = 16  # so many appearances of each are used
WINDOW = 2000  # so many tokens are kept with their surprisals and the network's states
LIMIT = 600_000  # older tokens are forgotten
COUNT_FADING = 1 - 1 / 100_000  # at each token
NOTES = 3

_NO_TOKEN = -1
_LONGEST_COPY = 64  # tokens, that `copied_nats` looks at
_PLACE_BITS, _HASH_BITS = 21, 41
_PLACE_MASK = (1 << _PLACE_BITS) - 1
_MOST_YOUNG_KEYS = 60_000
_ORDER_COLUMNS = np.array(ORDERS) - 1
_FACTORS = np.random.default_rng(0).integers(2**62, size=ORDERS[-1]) * 2 + 1
_BACK = 1 + np.arange(LATEST)


class Entries(NamedTuple):
    """Some tokens in a row. A batch has one more axis in front."""

    tokens: Ids
    contexts: Ids  # `[tokens, orders]`: hashes of what came before each
    notes: Floats  # `[tokens, NOTES]`: see `notes_on`
    directions: Floats  # `[tokens, width]`: the state that predicted each, with a length of 1

    def then(self, later: "Entries") -> "Entries":
        return Entries._make(map(np.concatenate, zip(self, later, strict=True)))

    def part(self, rows: slice | None) -> "Entries":
        """With None, all of them as a batch of one."""
        return Entries._make(array[rows] for array in self)


def stacked(several: Sequence[Entries]) -> Entries:
    """As a batch. Zeros fill each up to the same length, which is at least 1."""
    length = max(1, *(len(entries.tokens) for entries in several))
    batch = [np.zeros((len(several), length, *a.shape[1:]), a.dtype) for a in several[0]]
    for row, entries in enumerate(several):
        for array, values in zip(batch, entries, strict=True):
            array[row, : len(values)] = values
    return Entries._make(batch)


def contexts_after(tokens: Ids) -> Ids:
    """The `[..., orders]` hashes of `[..., ORDERS[-1]]` last tokens, which are oldest first."""
    sums = ((tokens[..., ::-1] + 2) * _FACTORS).cumsum(-1)[..., _ORDER_COLUMNS]  # they overflow
    return (sums >> (63 - _HASH_BITS)) & ((1 << _HASH_BITS) - 1)


class Archive(NamedTuple):
    """All but the newest tokens, in a form that is quick to search, and slower to add to."""

    tokens: np.ndarray  # after some that stand for the time before the text
    # Each key is a hash of a context, and then the place of the token that followed it. They are
    # sorted, in two lists, so that adding a few does not copy them all.
    old_keys: Ids
    young_keys: Ids
    window: Entries
    counts: Floats  # of each token of the vocabulary. They fade
    length: int = 0  # of all the text, with what has been forgotten

    def plus(self, entries: Entries) -> "Archive":
        window = self.window.then(entries).part(slice(-WINDOW, None))
        return self.plus_tokens(entries.tokens, entries.contexts)._replace(window=window)

    def plus_tokens(self, tokens: Ids, contexts: Ids) -> "Archive":
        """The window stays as it is. So it must be filled anew before it is used."""
        places = len(self.tokens) + np.arange(len(tokens))
        keys = np.sort(contexts << _PLACE_BITS | places[:, None], axis=None)
        old, young = self.old_keys, _merged(self.young_keys, keys)
        all_tokens = np.concatenate([self.tokens, tokens], dtype=np.int32)
        if len(young) > _MOST_YOUNG_KEYS:
            old, young = _merged(old, young), young[:LATEST]
            dropped = len(all_tokens) - LIMIT
            if dropped > LIMIT / 8:
                is_kept = ((old & _PLACE_MASK) >= dropped) & (old >= 0)
                old, all_tokens = np.append(young, old[is_kept] - dropped), all_tokens[dropped:]
        fading = COUNT_FADING ** np.arange(len(tokens) + 1)[::-1]
        counts = fading[0] * self.counts + np.bincount(tokens, fading[:-1], len(self.counts))
        return Archive(all_tokens, old, young, self.window, counts, self.length + len(tokens))


def _merged(first: Ids, second: Ids) -> Ids:
    keys = np.concatenate([first, second])
    keys.sort(kind="stable")  # which finds the two sorted runs
    return keys


class Memory(NamedTuple):
    archive: Archive
    fresh: Entries  # the newest tokens

    @classmethod
    def empty(cls, vocab_size: int, width: int) -> "Memory":
        contexts = np.zeros((0, len(ORDERS)), np.int64)
        notes, directions = (np.zeros((0, size), np.float32) for size in (NOTES, width))
        none = Entries(np.zeros(0, np.int64), contexts, notes, directions)
        no_keys = np.full(LATEST, -1)  # so that there are always so many keys to look back at
        before = np.full(ORDERS[-1], _NO_TOKEN, np.int32)
        return cls(Archive(before, no_keys, no_keys, none, np.zeros(vocab_size)), none)

    def settled(self) -> "Memory":
        """With no fresh tokens."""
        if not len(self.fresh.tokens):
            return self
        return Memory(self.archive.plus(self.fresh), self.fresh.part(slice(0)))

    def last_tokens(self) -> Ids:
        longest = ORDERS[-1]
        return np.concatenate([self.archive.tokens[-longest:], self.fresh.tokens])[-longest:]

    @property
    def length(self) -> int:
        return self.archive.length + len(self.fresh.tokens)

    def copied_nats(self, most_tokens: int) -> float:
        """The surprisal of the last tokens, as far back as each followed a known context.

        Each counts from 1 to 6, so that an easy copy ends too, and a strange name does not.
        """
        notes = np.concatenate([self.archive.window.notes[-_LONGEST_COPY:], self.fresh.notes])
        guessed = notes[::-1, 2][: min(most_tokens, _LONGEST_COPY)]
        return float(guessed.clip(1, 6) @ (guessed > 0).cumprod())

    def contexts_of(self, tokens: Ids) -> Ids:
        """Of each of those, if they came next."""
        history = np.concatenate([self.last_tokens(), tokens[:-1]])
        return contexts_after(sliding_window_view(history, ORDERS[-1]))


class Matches(NamedTuple):
    """Both are `[questions, orders, LATEST]`, the latest first."""

    followers: Ids
    ages: Ids  # 1 for the last token that was read; 0 where there is no further match


def find_matches(archive: Archive, fresh: Entries, seen: Ids, contexts: Ids) -> Matches:
    """What has followed the `[questions, orders]` contexts.

    `fresh` is a batch, with a row for each question or one for all. Each question sees the archive,
    and the first `seen` of those tokens.
    """
    archived = len(archive.tokens)
    steps = np.arange(fresh.tokens.shape[1])
    own_places = np.where(steps < seen[:, None], archived + steps, -1).astype(np.int32)
    wanted = contexts[..., None]
    found = [np.where(fresh.contexts.swapaxes(1, 2) == wanted, own_places[:, None], -1)]
    for keys in (archive.old_keys, archive.young_keys):
        latest = keys.take(keys.searchsorted((wanted + 1) << _PLACE_BITS) - _BACK)
        found.append(np.where(latest >> _PLACE_BITS == wanted, latest & _PLACE_MASK, -1))
    places = np.sort(np.concatenate(found, axis=2, dtype=np.int32))[..., : -LATEST - 1 : -1]

    ages = (archived + seen)[:, None, None] - places
    ages[(places < 0) | (ages > LIMIT)] = 0
    row_starts = np.arange(0, fresh.tokens.size, len(steps))[:, None, None]
    followers = np.where(
        places < archived,
        archive.tokens.take(places, mode="clip"),
        fresh.tokens.take(row_starts + places - archived, mode="clip"),
    )
    return Matches(np.where(ages, followers, _NO_TOKEN), ages)


def notes_on(tokens: Ids, log_probs: Floats, last_followers: Ids) -> Floats:
    """Each token's surprisal. Then the same twice, but only if the memory would have guessed it:
    from the last token alone, and from a longer context."""
    surprisals = (0.05 - log_probs).clip(0.05, 30)
    guessed = last_followers == tokens[:, None]
    columns = [surprisals, surprisals * guessed[:, 0], surprisals * guessed[:, 1:].any(1)]
    return np.stack(columns, axis=1, dtype=np.float32)
