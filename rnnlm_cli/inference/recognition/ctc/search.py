"""CTC prefix beam search with shallow fusion.

An alignment gives each frame a label. Its text is that of its labels, after repeats are merged
and blanks removed. The beam holds texts with their last label, since that decides whether the
next label is a repeat, and for each the summed probability of all the alignments that give it.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.ctc.prefixes import Prefix, Prefixes
from rnnlm_cli.settings.inference import Decoding

_FEWEST_LABELS = 8  # that a frame may offer, however narrow the beam
_COMEBACK_NATS = 1.0  # the most that a hypothesis is expected to gain on a close rival
_FRAMES_AT_ONCE = 256
Key = tuple[Prefix, int]
Beam = list[tuple[float, float, Key]]  # the whole score, its acoustic part and the key; best first
Frame = list[tuple[float, int]]  # the log probabilities of the likely labels; best first


class Transcript(NamedTuple):
    text: str
    score: float
    log_prob: float  # the language model's, which `score` includes with its weight
    words: int


def search(
    log_probs: Floats, labels: Labels, prefixes: Prefixes, start: list[Prefix], options: Decoding
) -> list[Transcript]:
    """The best first. The empty prefix is taken out of `start`, so that it can be freed."""
    weight, bonus, favour = options.lm_weight, options.word_bonus, options.hotword_bonus
    # What is this far behind the best seldom recovers. A wide beam keeps everything.
    margin, comeback = (8 + options.beam / 24) * max(1, weight), _COMEBACK_NATS * max(1, weight)

    def prior(prefix: Prefix) -> float:
        return weight * prefix.log_prob + bonus * prefix.words + favour * prefix.matches.credit

    def scored(found: dict[Key, float]) -> Beam:
        ranked = [(acoustic + prior(key[0]), acoustic, key) for key, acoustic in found.items()]
        ranked.sort(key=lambda entry: -entry[0])
        return ranked

    beam: Beam = [(0.0, 0.0, (start.pop(), labels.blank))]
    for frame in _frames(log_probs, labels.blank, margin, max(options.beam, _FEWEST_LABELS)):
        found: dict[Key, float] = {}
        floor = _best_earned(beam, options) + frame[0][0] - margin
        if len(beam) == options.beam:  # a newcomer must be able to pass the last
            floor = max(floor, beam[-1][0] + frame[0][0] - comeback - max(0, bonus - 1))
        for score, acoustic, (prefix, last) in beam:
            for log_prob, label in frame:
                if score + log_prob < floor:
                    break
                grown = prefix if label == last else prefixes.then(prefix, labels.texts[label])
                _add(found, (grown, label), acoustic + log_prob)
        prefixes.score([prefix for prefix, _ in found])
        beam = _pruned(scored(found), options, margin, comeback)

    ended: dict[Prefix, float] = {}
    for _, acoustic, (prefix, _) in beam:
        _add(ended, prefixes.then(prefix, " "), acoustic)
    texts: dict[str, Transcript] = {}
    for (prefix, score), log_prob in zip(
        ended.items(), prefixes.final_log_probs(ended), strict=True
    ):
        score += weight * log_prob + bonus * prefix.words + favour * prefix.matches.whole
        if same := texts.get(text := prefix.text):
            score = float(np.logaddexp(score, same.score))
        texts[text] = Transcript(text, score, log_prob, prefix.words)
    return sorted(texts.values(), key=lambda transcript: -transcript.score)


def _add(sums: dict, key: object, log_prob: float) -> None:
    if (other := sums.get(key)) is not None:
        log_prob = max(log_prob, other) + math.log1p(math.exp(-abs(log_prob - other)))
    sums[key] = log_prob


def _best_earned(ranked: Beam, options: Decoding) -> float:
    """The share of a hotword that has only begun may be lost again, so it must push nothing out."""
    best = -math.inf
    for score, _, (prefix, _) in ranked:
        if score <= best:
            break
        share = prefix.matches.credit - prefix.matches.whole
        best = max(best, score - options.hotword_bonus * share)
    return best


def _pruned(ranked: Beam, options: Decoding, margin: float, comeback: float) -> Beam:
    """Of texts that differ only far back, the best will stay ahead. The rest would fill the beam.

    They are dropped, unless a list of hypotheses is wanted and there is room.
    """
    floor = _best_earned(ranked, options) - margin
    kept: Beam = []
    spare: Beam = []
    leaders: dict[tuple[str, int], float] = {}
    for entry in ranked:
        score, _, (prefix, label) = entry
        if score < floor or len(kept) == options.beam:
            break
        if score >= leaders.setdefault((prefix.recent, label), score) - comeback:
            kept.append(entry)
        elif options.nbest:
            spare.append(entry)
    if spare := spare[: options.beam - len(kept)]:
        return sorted(kept + spare, key=lambda entry: -entry[0])
    return kept


def _frames(log_probs: Floats, blank: int, margin: float, width: int) -> Iterator[Frame]:
    """A run of frames in which only the blank is likely comes as one."""
    for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
        rows = log_probs[first : first + _FRAMES_AT_ONCE]
        likely = rows >= rows.max(1, keepdims=True) - margin
        silent = (likely[:, blank] & (likely.sum(1) == 1)).tolist()
        for is_silent, run in itertools.groupby(range(len(rows)), silent.__getitem__):
            if is_silent:
                yield [(float(rows[list(run), blank].sum()), blank)]
                continue
            for time in run:
                labels = likely[time].nonzero()[0]
                pairs = zip(rows[time, labels].tolist(), labels.tolist(), strict=True)
                yield sorted(pairs, key=lambda pair: -pair[0])[:width]
