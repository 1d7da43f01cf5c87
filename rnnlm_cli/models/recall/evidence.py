"""What a memory says of the next token, in several parts, and the gate that mixes them.

Each part is a distribution: some earlier tokens with weights that add up to 1. The gate gives each
part and the model a share. It never sees the next token, so the mixture is a distribution too.
"""

import functools
import json
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.models.recall.memory import COUNT_FADING, WINDOW, Archive, Entries, Matches
from rnnlm_cli.network.forward import Stepper

MOST_FRESH = 128  # tokens beside the archive
_SHARPNESS = 8  # of the first kernel on the states' cosine. The others are 2 and 4 times as sharp
_COMMONEST = 256
_LEAST_LOG_PROB = -20
_TINY = np.float32(1e-37)


def _weights_by_age() -> Floats:
    """`[3, tokens seen, place]`: the weight of a token in three averages, by how old it is."""
    most = WINDOW + MOST_FRESH
    ages = np.arange(most, -most, -1)
    safe = ages.clip(min=1)
    weights = np.array([1 / (safe + 20), safe**-0.4, 0.6 ** safe.clip(max=40) * (safe < 40)])
    weights *= (ages > 0) & (ages <= WINDOW)
    return sliding_window_view(weights.astype(np.float32), most, axis=1)[:, ::-1]


_BY_AGE = _weights_by_age()


class NetworkView:
    """What the gate wants to know of a network's prediction, from its features alone."""

    def __init__(self, network: Stepper) -> None:
        self._weight, self._bias = network.output_weight, network.output_bias
        commonest = np.argsort(-self._bias, kind="stable")[:_COMMONEST]
        self._common = self._weight[commonest].T.copy(), self._bias[commonest]

    def log_probs(self, features: Floats, shared: Ids, own: Ids) -> Floats:
        """Of some tokens that all questions share, and then of a batch of their own."""
        h = features[:, :-1]
        of_shared = h @ self._weight.take(shared, axis=0).T + self._bias.take(shared)
        of_own = np.matvec(self._weight.take(own, axis=0), h) + self._bias.take(own)
        logits = np.concatenate([of_shared, of_own], axis=1)
        logits -= features[:, -1:]
        return logits

    def gate_inputs(self, features: Floats, tokens: Ids) -> list[Floats]:
        """Its log probability of `[questions, some]` tokens, and how sure it is of common ones."""
        h, log_sums = features[:, :-1], features[:, -1:]
        log_probs = np.vecdot(self._weight[tokens], h[:, None]) + self._bias[tokens] - log_sums
        log_probs = log_probs.clip(min=_LEAST_LOG_PROB)
        is_real = tokens >= 0
        common = np.exp(h @ self._common[0] + self._common[1] - log_sums)
        sureness = np.stack([common.sum(1), common.max(1)], axis=1)
        return [log_probs * is_real, np.exp(log_probs) * is_real, sureness]


def directions_of(features: Floats) -> Floats:
    h = features[:, :-1]
    return h / (np.sqrt(np.vecdot(h, h))[:, None] + 1e-9)


class Evidence:
    """For some questions at once. `find_matches` explains the arguments.

    The parts are, in order:
    - for each length of context, the tokens that followed it, where later ones count a bit more;
    - for each length, the last of those alone;
    - all tokens, by their counts;
    - the recent tokens, by how much they surprised the model;
    - with a network, three times: the recent tokens that followed a state like the present one.
      In the first, a token counts for more if the network finds it likelier now than it did then.
    """

    def __init__(
        self,
        archive: Archive,
        fresh: Entries,
        seen: Ids,
        matches: Matches,
        features: Floats,
        network: NetworkView | None,
    ) -> None:
        self._counts = archive.counts
        self._followers, ages = matches
        self._last = self._followers[..., 0]
        is_match = ages > 0
        weights = (is_match * (ages + 20.0) ** -0.25).astype(np.float32)
        self._of_followers = weights / (weights.sum(2, keepdims=True) + _TINY)

        # The archive's counts have faded since, and the fresh tokens are not among them.
        self._fresh_tokens = fresh.tokens
        fresh_ages = seen[:, None] - np.arange(fresh.tokens.shape[1])
        of_fresh = (fresh_ages > 0) * COUNT_FADING**fresh_ages
        of_counts = COUNT_FADING**seen
        read = of_counts * archive.counts.sum() + of_fresh.sum(1)
        self._of_counts, self._of_fresh = (
            of_counts / (read + _TINY),
            of_fresh / (read[:, None] + _TINY),
        )

        window, rows = archive.window, len(fresh.tokens)
        self._recent = np.concatenate([window.tokens[None].repeat(rows, 0), fresh.tokens], axis=1)
        notes = np.concatenate([window.notes[None].repeat(rows, 0), fresh.notes], axis=1)
        surprisals = np.ascontiguousarray(notes[..., 0])
        by_age = _BY_AGE[:, len(window.tokens) + seen, : self._recent.shape[1]]
        weights = np.empty((4 if network else 1, *by_age.shape[1:]), np.float32)
        np.multiply(by_age[0], surprisals * surprisals, out=weights[0])
        if network:
            now = directions_of(features) * _SHARPNESS
            of_own = np.matvec(fresh.directions, now)
            log_kernel = np.concatenate([now @ window.directions.T, of_own], axis=1)
            log_kernel -= _SHARPNESS
            usual = by_age[1] * surprisals
            # How much likelier a token is now than it was then.
            log_gains = network.log_probs(features, window.tokens, fresh.tokens)
            log_gains.clip(min=_LEAST_LOG_PROB, out=log_gains)
            log_gains += surprisals
            np.multiply(np.exp(log_kernel + 0.5 * log_gains), usual, out=weights[1])
            kernel = np.exp(2 * log_kernel)
            np.multiply(kernel, usual, out=weights[2])
            np.multiply(kernel, weights[2], out=weights[3])
        self._of_recent = weights
        self._recent_totals = (weights @ np.ones(weights.shape[2], np.float32)).T + _TINY

        has_matches = is_match[..., 0]
        has_text = np.repeat(read[:, None] > 0, 1 + len(weights), axis=1)
        self.is_present: Mask = np.concatenate([has_matches, has_matches, has_text], axis=1)

        # How surprising the text has been of late, and how much of it could have been recalled.
        sums = by_age @ notes[0] if rows == 1 else np.vecmat(by_age, notes)
        sums = sums.swapaxes(0, 1)
        inputs = [
            np.log1p(is_match.sum(2)),
            np.log1p(ages[..., 0]),
            self._of_token(self._last[..., None]),
            (self._last[:, 1:] == self._last[:, :-1]) & has_matches[:, 1:],
            np.log1p(read)[:, None],
            np.log(self._recent_totals + 1e-12),
            np.log1p(sums[..., 0]),
            (sums[..., 1:] / (sums[..., :1] + 1)).reshape(len(seen), -1),
            *(network.gate_inputs(features, self._last) if network else ()),
        ]
        self.gate_inputs = np.concatenate(inputs, axis=1, dtype=np.float32)

    def _of_token(self, tokens: Ids) -> Floats:
        return np.vecdot(self._of_followers, self._followers == tokens)

    def probabilities(self, targets: Ids) -> Floats:
        """`[questions, parts]`: what each part gives to the target."""
        column = targets[:, None]
        counted = self._of_counts * self._counts[targets]
        counted += np.vecdot(self._of_fresh, self._fresh_tokens == column)
        recent = np.vecdot(self._of_recent, (self._recent == column).astype(np.float32)).T
        by_part = [self._of_token(column[..., None]), self._last == column, counted[:, None]]
        return np.concatenate([*by_part, recent / self._recent_totals], axis=1)

    def distributions(self, shares: Floats) -> Floats:
        """`[questions, vocab]`: the sum of the parts, with those `[questions, parts]` shares."""
        count, orders = self._last.shape
        of_followers = self._of_followers * shares[:, :orders, None]
        of_followers[..., 0] += shares[:, orders : 2 * orders]
        of_counts = shares[:, 2 * orders]
        recent_shares = shares[:, 2 * orders + 1 :] / self._recent_totals
        of_recent = np.vecmat(recent_shares, self._of_recent.swapaxes(0, 1))
        of_recent[:, -self._of_fresh.shape[1] :] += of_counts[:, None] * self._of_fresh

        probs = np.outer(of_counts * self._of_counts, self._counts)
        tokens = np.concatenate([self._followers.reshape(count, -1), self._recent], axis=1)
        weights = np.concatenate([of_followers.reshape(count, -1), of_recent], axis=1, dtype=float)
        row_starts = np.arange(0, probs.size, probs.shape[1])[:, None]
        np.add.at(probs.ravel(), (row_starts + tokens).ravel(), weights.ravel())
        return probs


class Gate(NamedTuple):
    """A small network. `python -m benchmarks.recall_gate` fits it, and writes gates.json."""

    layers: list[Floats]  # the last row of each is its bias

    def shares(self, inputs: Floats, is_present: Mask) -> Floats:
        """`[questions, 1 + parts]`. The first is the model's."""
        x = inputs
        for layer in self.layers[:-1]:
            x = np.tanh(x @ layer[:-1] + layer[-1])
        odds = np.ones((len(x), 1 + is_present.shape[1]))  # of each part against the model
        odds[:, 1:] = np.exp(x @ self.layers[-1][:-1] + self.layers[-1][-1]) * is_present
        return odds / odds.sum(1, keepdims=True)


def saved_gates() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("gates.json").read_text())


@functools.cache
def shipped_gate(has_network: bool) -> Gate:
    saved = saved_gates()
    layers = saved["network" if has_network else "counts"]
    return Gate([np.array(layer, np.float32) / saved["scale"] for layer in layers])
