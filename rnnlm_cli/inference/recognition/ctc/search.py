"""CTC prefix beam search with shallow fusion.

An alignment gives each frame a label. Its text is that of its labels, after repeats are merged
and blanks removed. The beam holds texts with their last label, since that decides whether the
next label is a repeat, and for each the summed probability of all the alignments that give it.
"""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.recognition.ctc.labels import Labels
from rnnlm_cli.inference.recognition.ctc.prefixes import Prefix, Prefixes
from rnnlm_cli.settings.inference import Decoding

_FEWEST_LABELS = 8  # that a frame may offer, however narrow the beam
_COMEBACK_NATS = 1.0  # the most that a hypothesis is expected to gain on a close rival
_SURE_PROBABILITY = 0.98
_NEAR_FRAMES = 25
_FRAMES_AT_ONCE = 256
_SCORE = operator.itemgetter(0)
# These are plain tuples, because the search makes very many, and named ones are slower to make.
Key = tuple[Prefix, int]  # a text and its last label
Beam = list[tuple[float, float, Key]]  # the whole score, its acoustic part and the key; best first
Frame = list[tuple[float, int]]  # the log probabilities of the likely labels; best first


class Transcript(NamedTuple):
    text: str
    score: float
    log_prob: float  # the language model's, which `score` includes with its weight
    words: int


def search(
    log_probs: Floats, labels: Labels, prefixes: Prefixes, root: Prefix | None, options: Decoding
) -> list[Transcript]:
    """The best first.

    Searches that are given the same `root` share their prefixes. Without one, nothing holds on to
    the prefixes that the beam has left behind, so they are freed.
    """
    # What is this far behind the best seldom recovers. A wide beam keeps everything.
    margin = (8 + options.beam / 24) * max(1, options.lm_weight)
    comeback = _COMEBACK_NATS * max(1, options.lm_weight)
    beam: Beam = [(0.0, 0.0, (root or prefixes.root(), labels.blank))]
    for frame in _frames(log_probs, labels.blank, margin, options.beam):
        best_log_prob, _ = frame[0]
        floor = _best_earned_score(beam, options) + best_log_prob - margin
        if len(beam) == options.beam:  # a newcomer must be able to pass the last
            last_score = _SCORE(beam[-1]) + best_log_prob
            floor = max(floor, last_score - comeback - max(0, options.word_bonus - 1))
        acoustic_scores = _extended(beam, frame, floor, labels, prefixes)
        prefixes.score([prefix for prefix, _ in acoustic_scores])
        beam = _pruned(_ranked(acoustic_scores, options), options, margin, comeback)
    return _transcripts(beam, prefixes, options)


def _extended(
    beam: Beam, frame: Frame, floor: float, labels: Labels, prefixes: Prefixes
) -> dict[Key, float]:
    """Each hypothesis with each label of the frame, and the acoustic score of the two together."""
    acoustic_scores: dict[Key, float] = {}
    for score, acoustic, (prefix, last_label) in beam:
        for log_prob, label in frame:
            if score + log_prob < floor:
                break
            grown = prefix if label == last_label else prefixes.then(prefix, labels.texts[label])
            _add_log_prob(acoustic_scores, (grown, label), acoustic + log_prob)
    return acoustic_scores


def _add_log_prob(sums: dict, key: object, log_prob: float) -> None:
    other = sums.get(key)
    if other is not None:  # as np.logaddexp, which is slow for two numbers
        log_prob = max(log_prob, other) + math.log1p(math.exp(-abs(log_prob - other)))
    sums[key] = log_prob


def _ranked(acoustic_scores: dict[Key, float], options: Decoding) -> Beam:
    ranked = []
    for key, acoustic in acoustic_scores.items():
        prefix, _ = key
        prior = (
            options.lm_weight * prefix.log_prob
            + options.word_bonus * prefix.words
            + options.hotword_bonus * prefix.matches.credit
        )
        ranked.append((acoustic + prior, acoustic, key))
    ranked.sort(key=_SCORE, reverse=True)
    return ranked


def _best_earned_score(ranked: Beam, options: Decoding) -> float:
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
    floor = _best_earned_score(ranked, options) - margin
    kept: Beam = []
    spare: Beam = []
    best_by_ending: dict[tuple[str, int], float] = {}
    for entry in ranked:
        score, _, (prefix, label) = entry
        if score < floor or len(kept) == options.beam:
            break
        best_alike = best_by_ending.setdefault((prefix.recent, label), score)
        if score >= best_alike - comeback:
            kept.append(entry)
        elif options.nbest:
            spare.append(entry)
    if spare:
        kept += spare[: options.beam - len(kept)]
        kept.sort(key=_SCORE, reverse=True)
    return kept


def _transcripts(beam: Beam, prefixes: Prefixes, options: Decoding) -> list[Transcript]:
    """End each hypothesis, and score it as a whole sentence."""
    acoustic_scores: dict[Prefix, float] = {}
    for _, acoustic, (prefix, _) in beam:
        _add_log_prob(acoustic_scores, prefixes.then(prefix, " "), acoustic)
    log_probs = prefixes.final_log_probs(acoustic_scores)
    by_text: dict[str, Transcript] = {}
    for prefix, log_prob in zip(acoustic_scores, log_probs, strict=True):
        score = acoustic_scores[prefix] + (
            options.lm_weight * log_prob
            + options.word_bonus * prefix.words
            + options.hotword_bonus * prefix.matches.whole
        )
        text = prefix.text
        if text in by_text:
            score = float(np.logaddexp(score, by_text[text].score))
        by_text[text] = Transcript(text, score, log_prob, prefix.words)
    return sorted(by_text.values(), key=lambda transcript: -transcript.score)


def _least_log_probs(rows: Floats, margin: float, beam: int) -> Floats:
    """What a label needs in order to be tried, in each frame. A wider beam asks for less.

    A sure frame leaves a little probability to other labels. Where all frames nearby are sure, the
    model would only use it to rewrite words that it does not know, so a rival needs more than that.
    """
    best = rows.max(1, keepdims=True)
    is_unsure = best[:, 0] <= math.log(_SURE_PROBABILITY)
    doubts = np.convolve(is_unsure, np.ones(2 * _NEAR_FRAMES + 1))[_NEAR_FRAMES:-_NEAR_FRAMES]
    left_over = np.maximum(-np.expm1(best), 1e-30)
    of_a_rival = np.log(1.01 * left_over * min(1, Decoding().beam / beam))
    return np.where(doubts[:, None] > 0, best - margin, np.maximum(best - margin, of_a_rival))


def _frames(log_probs: Floats, blank: int, margin: float, beam: int) -> Iterator[Frame]:
    """A run of frames in which only the blank is likely comes as one."""
    most_labels = max(beam, _FEWEST_LABELS)
    for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
        rows = log_probs[first : first + _FRAMES_AT_ONCE]
        likely = rows >= _least_log_probs(rows, margin, beam)
        silent = (likely[:, blank] & (likely.sum(1) == 1)).tolist()
        for is_silent, times in itertools.groupby(range(len(rows)), key=silent.__getitem__):
            if is_silent:
                yield [(float(rows[list(times), blank].sum()), blank)]
                continue
            for time in times:
                labels = likely[time].nonzero()[0]
                pairs = zip(rows[time, labels].tolist(), labels.tolist(), strict=True)
                yield sorted(pairs, key=_SCORE, reverse=True)[:most_labels]
