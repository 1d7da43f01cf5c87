"""CTC prefix beam search with shallow fusion.

An alignment gives each frame a label. Its text is that of its labels, after repeats are merged
and blanks removed. The beam holds texts with their last label, since that decides whether the
next label is a repeat. For each, it has the summed probability of all the alignments that give it,
and the best of those alignments, which says when each word was spoken.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.recognition.labels import Labels
from rnnlm_cli.recognition.prefixes import SCORE, Key, Prefix, Prefixes, Ranked, Waiting, pruned
from rnnlm_cli.recognition.transcript import RIVAL_FRAMES, Moment, Step, Transcriber, Transcript
from rnnlm_cli.settings.inference import Decoding

_COMEBACK_NATS = 1  # the most that a hypothesis is expected to gain on a close rival
_LABEL_NATS = 2  # a label must be nearer to the best one than a hypothesis must, by so much
_SETTLING_FRAMES = 12  # between two looks for final words
_OLDEST_DOUBT_FRAMES = 50  # a rival that differs further back than this is dropped
_OLDEST_LISTED_FRAMES = 3000  # the same, where a list of hypotheses is wanted
# A hypothesis's score, its text, the log probabilities of all its alignments and of the best one,
# and the last step of that one.
Entry = tuple[float, Prefix, float, float, Step]
# The log probabilities of all alignments and of the best one, and the entry that this one extends.
Extension = tuple[float, float, Entry]

_FEWEST_LABELS = 8  # that a frame may offer, however narrow the beam
_LEAST_NATS = 2  # a label that is this near to the best one is always tried
_HOTWORD_NATS = 2.5  # more, since a name is often heard badly
_CLEAR_SPEECH_DOUBT = 0.045  # for each label
_NATS_PER_DOUBT = 100  # beyond that
_MEMORY = 0.998  # what is left of a frame's doubt after one more frame
# Until the recogniser has shown its own, it is taken to have so much doubt in so many labels.
_FIRST_DOUBT, _FIRST_LABELS = 1, 10
_FRAMES_AT_ONCE = 256
Frame = list[tuple[float, int]]  # the log probabilities of the likely labels; best first


class Hypothesis(NamedTuple):
    text: str
    score: float


class Found(NamedTuple):
    transcript: Transcript
    hypotheses: list[Hypothesis]  # the best first


def searches_for(options: Decoding) -> list[Decoding]:
    """A list needs a search that keeps more rivals. The usual one still chooses the best text."""
    return [replace(options, nbest=0), options] if options.nbest else [options]


def combined(searches: list[Found]) -> Found:
    """The results of `searches_for`. No text is listed above the chosen one."""
    usual, listed = searches[0], searches[-1].hypotheses
    chosen = next((each for each in listed if each.text == usual.transcript.text), None)
    chosen = chosen or usual.hypotheses[0]
    rivals = [each for each in listed if each != chosen and each.score <= chosen.score]
    return Found(usual.transcript, [chosen, *rivals])


class _LikelyLabels:
    """The labels that are worth trying in each frame.

    A recogniser that is mostly sure is mostly right, even where it has a little doubt. A language
    model would then only rewrite words that it does not know. So the more the recogniser has
    doubted lately, the weaker are the labels that are tried. This looks back but never ahead, so it
    does not matter how the frames are cut.
    """

    def __init__(self, most_nats: float, options: Decoding, has_hotwords: bool) -> None:
        self._most_nats = most_nats
        self._most_labels = max(options.beam, _FEWEST_LABELS)
        self._extra_nats = _HOTWORD_NATS if has_hotwords else 0
        more_weight = options.lm_weight / Decoding.lm_weight
        self._effort = max(1, options.beam / Decoding.beam, more_weight**2)
        self._doubt = 0.0  # the probability that the best labels have left to others
        self._labels = 0.0  # how often the best label has changed
        self._last_label = -1

    def frames(self, log_probs: Floats) -> Iterator[Frame]:
        for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
            rows = log_probs[first : first + _FRAMES_AT_ONCE]
            best = rows.max(1)
            margins = list(map(self._margin, best.tolist(), rows.argmax(1).tolist()))
            is_likely = rows >= (best - margins)[:, None]
            times, labels = is_likely.nonzero()
            values = rows[times, labels]
            order = np.lexsort((-values, times))
            pairs = list(zip(values[order].tolist(), labels[order].tolist(), strict=True))
            for start, stop in itertools.pairwise([0, *is_likely.sum(1).cumsum().tolist()]):
                yield pairs[start : min(stop, start + self._most_labels)]

    def _margin(self, best_log_prob: float, best_label: int) -> float:
        """How many nats a label may be behind the best one, in the next frame."""
        self._doubt = _MEMORY * self._doubt + 1 - math.exp(best_log_prob)
        self._labels = _MEMORY * self._labels + int(best_label != self._last_label)
        self._last_label = best_label
        doubt = (self._doubt + _FIRST_DOUBT) / (self._labels + _FIRST_LABELS)
        nats = max(_LEAST_NATS, _NATS_PER_DOUBT * (doubt - _CLEAR_SPEECH_DOUBT)) + self._extra_nats
        return min(self._most_nats, self._effort * nats)


class Search:
    """Of one recording. Searches that begin at the same `root` share their prefixes."""

    def __init__(self, labels: Labels, prefixes: Prefixes, root: Prefix, options: Decoding) -> None:
        self._labels = labels
        self._prefixes = prefixes
        self._options = options
        # What is this far behind the best seldom recovers. A wide beam keeps everything.
        self._margin = (7 + options.beam / 24) * max(1, options.lm_weight)
        self._comeback = _COMEBACK_NATS * max(1, options.lm_weight)
        self._spare_nats = math.inf if options.nbest else self._comeback
        has_hotwords = prefixes.hotwords.has_any
        self._likely_labels = _LikelyLabels(self._margin - _LABEL_NATS, options, has_hotwords)

        first_step = Step(None, -1, labels.blank, 0.0, 0.0)
        self._beam: list[Entry] = [(0.0, root, 0.0, 0.0, first_step)]
        self._transcriber = Transcriber(labels, first_step, options.frame_seconds)
        self._best_earned = 0.0  # of the beam's scores
        self._frames = 0
        self._only_label: int | None = labels.blank  # of the last frame, if it had no other
        self._common_log_prob = 0.0  # of the frames that changed nothing. The beam's lack it

    def read(self, log_probs: Floats) -> Iterator[list[Waiting]]:
        """Whenever it yields prefixes, the caller must score them before it goes on.

        So the caller can run many searches at once, and give the model large batches.
        """
        for frame in self._likely_labels.frames(log_probs):
            log_prob, label = frame[0]
            only_label = label if len(frame) == 1 else None
            if only_label is not None and only_label == self._only_label:
                self._common_log_prob += log_prob
            else:
                extensions = self._extended(frame)
                unscored = [prefix for prefix, _ in extensions if not prefix.scored]
                waiting = unscored and self._prefixes.score_without_steps(unscored)
                if waiting:
                    yield waiting
                self._keep_best(extensions)
            self._only_label = only_label
            self._frames += 1
            if self._frames % _SETTLING_FRAMES == 0:
                self._settle()

    def _extended(self, frame: Frame) -> dict[Key, Extension]:
        """Each hypothesis with each label of the frame, unless the pair has no real chance."""
        floor = self._floor(best_log_prob=frame[0][0])
        then = self._prefixes.then
        texts = self._labels.texts
        extensions: dict[Key, Extension] = {}
        for entry in self._beam:
            score, prefix, all_alignments, best_alignment, step = entry
            least_log_prob = floor - score
            for log_prob, label in frame:
                if log_prob < least_log_prob:
                    break
                text = texts[label]
                if not text or label == step.label:
                    key = (prefix, label)
                else:
                    key = (prefix.children.get(text) or then(prefix, text), label)
                extension = (all_alignments + log_prob, best_alignment + log_prob, entry)
                other = extensions.get(key)
                extensions[key] = _merged(extension, other) if other else extension
        return extensions

    def _floor(self, best_log_prob: float) -> float:
        """The score that an extension needs, before the model has judged its last label."""
        floor = self._best_earned + best_log_prob - self._margin
        if len(self._beam) < self._options.beam:
            return floor
        last_score = SCORE(self._beam[-1]) + best_log_prob  # a newcomer must be able to pass it
        return max(floor, last_score - self._comeback - max(0, self._options.word_bonus - 1))

    def _keep_best(self, extensions: dict[Key, Extension]) -> None:
        lm_weight, word_bonus = self._options.lm_weight, self._options.word_bonus
        hotword_bonus = self._options.hotword_bonus
        ranked: Ranked = []
        for key, extension in extensions.items():
            prefix = key[0]
            score = extension[0] + lm_weight * prefix.log_prob + word_bonus * prefix.words
            ranked.append((score + hotword_bonus * prefix.matches.credit, key, extension))
        ranked.sort(key=SCORE, reverse=True)
        self._best_earned = _best_earned_score(ranked, hotword_bonus)
        floor = self._best_earned - self._margin
        kept = pruned(ranked, self._options.beam, floor, self._spare_nats)

        self._beam = []
        for score, (prefix, label), (all_alignments, best_alignment, extended) in kept:
            step = extended[-1]
            if label != step.label:
                step = self._step_after(extended, label)
            self._beam.append((score, prefix, all_alignments, best_alignment, step))

    def _step_after(self, entry: Entry, label: int) -> Step:
        _, prefix, _, best_alignment, step = entry
        sound_log_prob = best_alignment + self._common_log_prob
        return Step(step, self._frames, label, sound_log_prob, prefix.log_prob)

    def _settle(self) -> None:
        """Drop the rivals that parted from the best long ago, and find the steps that all share."""
        self._transcriber.remember(self._moment())
        best_steps = self._beam[0][-1].chain(self._transcriber.shared_step.frame)
        lag = _OLDEST_LISTED_FRAMES if self._options.nbest else _OLDEST_DOUBT_FRAMES
        partings = _partings(best_steps, [entry[-1] for entry in self._beam], self._frames)
        kept = []
        first_doubt = self._frames - RIVAL_FRAMES - _SETTLING_FRAMES
        for entry, parting in zip(self._beam, partings, strict=True):
            if parting >= self._frames - lag:
                kept.append(entry)
                first_doubt = min(first_doubt, parting)
        self._beam = kept
        shared = [step for step in best_steps if step.frame < first_doubt]
        if shared:
            self._transcriber.share(shared[-1])

    def _moment(self) -> Moment:
        blank = self._labels.blank
        ends = [(SCORE(entry), self._step_after(entry, blank)) for entry in self._beam]
        return Moment(self._frames, ends)

    def so_far(self) -> Transcript:
        return self._transcriber.transcript(self._moment(), finished=False)

    def ended(self) -> list[Prefix]:
        """The text of each hypothesis, with its last word ended."""
        return [self._prefixes.then(prefix, " ") for _, prefix, *_ in self._beam]

    def finish(self) -> Found:
        """End each hypothesis, and score it as a whole sentence."""
        options = self._options
        prefixes = self.ended()
        log_probs = self._prefixes.final_log_probs(prefixes)
        by_text: dict[str, Hypothesis] = {}
        ends: dict[str, Step] = {}  # of each text's best alignment
        for entry, prefix, log_prob in zip(self._beam, prefixes, log_probs, strict=True):
            _, _, all_alignments, _, _ = entry
            score = (
                all_alignments
                + self._common_log_prob
                + options.lm_weight * log_prob
                + options.word_bonus * prefix.words
                + options.hotword_bonus * prefix.matches.whole
            )
            end = self._step_after(entry, self._labels.blank)
            text = self._transcriber.text(end)
            if text in by_text:
                score = _log_sum(score, by_text[text].score)
                end = max(ends[text], end, key=lambda step: step.sound_log_prob)
            by_text[text] = Hypothesis(text, score)
            ends[text] = end
        hypotheses = sorted(by_text.values(), key=lambda hypothesis: -hypothesis.score)
        last = Moment(self._frames, [(each.score, ends[each.text]) for each in hypotheses])
        return Found(self._transcriber.transcript(last, finished=True), hypotheses)


def _best_earned_score(ranked: Ranked, hotword_bonus: float) -> float:
    """A hotword that has only begun may lose its share again, so that pushes nothing out."""
    best = -math.inf
    for score, (prefix, _), _ in ranked:
        if score <= best:
            break
        best = max(best, score - hotword_bonus * (prefix.matches.credit - prefix.matches.whole))
    return best


def _merged(first: Extension, second: Extension) -> Extension:
    best = first if first[1] > second[1] else second
    return _log_sum(first[0], second[0]), best[1], best[2]


def _log_sum(first: float, second: float) -> float:
    """As np.logaddexp, which is slow for two numbers."""
    if first < second:
        first, second = second, first
    return first + math.log1p(math.exp(second - first))


def _partings(best_steps: list[Step], last_steps: list[Step], now: int) -> list[int]:
    """For each alignment, the first frame in which it differs from the best. `now` if none does."""
    best_leaves = dict(
        zip(best_steps, [*(step.frame for step in best_steps[1:]), now], strict=True)
    )
    known: dict[Step, int] = {}  # the parting of each rival step that has been seen
    partings = []
    for last_step in last_steps:
        own_steps = []
        step = last_step
        while step not in best_leaves and step not in known:
            own_steps.append(step)
            assert step.earlier  # at the latest, they meet in the first of `best_steps`
            step = step.earlier
        if step in known:
            parting = known[step]
        else:
            parting = min(best_leaves[step], own_steps[-1].frame if own_steps else now)
        known.update(dict.fromkeys(own_steps, parting))
        partings.append(parting)
    return partings
