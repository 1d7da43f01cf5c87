"""An alignment's words: which are final, when they were said, and how sure they are."""

import itertools
import math
import operator
import unicodedata
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from rnnlm_cli.recognition.labels import Labels, is_byte, joined_bytes
from rnnlm_cli.text.normalise import needs_no_space, normalise

RIVAL_FRAMES = 8  # after a word's end, its rivals have ended too, and few have been dropped
_SLACK_FRAMES = 6  # by which a rival may begin the same word earlier
_UNSEEN_SHARE = 0.001  # stands for the hypotheses that the beam has dropped
_LEAST_SOUND_NATS = 0.003
_MOST_TEXT_NATS = 30

_MOST_MOMENTS = 1000
_JSON_KEYS = ("word", "start_frame", "end_frame", "confidence", "start", "end")


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """A label that lasts from its frame until the next step. Alignments share earlier steps."""

    earlier: "Step | None"  # None where the words before it are final
    frame: int
    label: int
    sound_log_prob: float  # of the alignment before this frame
    text_log_prob: float  # the language model's, of the text before this frame

    def chain(self, since_frame: int = -1) -> list["Step"]:
        """The steps up to this one, from the one that is under way in that frame."""
        steps = [self]
        step = self
        while step.earlier and step.frame > since_frame:
            step = step.earlier
            steps.append(step)
        steps.reverse()
        return steps


@dataclass(slots=True)
class Spoken:
    """A word of an alignment. In a text without spaces, it is one character."""

    letters: str
    first: Step
    after: Step  # the step that follows its last label
    gap: str = ""  # a space, if one follows it

    @property
    def text(self) -> str:
        return normalise(self.letters)


def _spoken_words(steps: list[Step], labels: Labels) -> list[Spoken]:
    """The last step only marks where the one before it ends."""
    words: list[Spoken] = []
    word = None
    partial = ""  # the first bytes of a character
    first = steps[0]  # where the character began
    for step, after in itertools.pairwise(steps):
        text = labels.texts[step.label]
        if not text:
            continue
        if not partial:
            first = step
        if partial or is_byte(text[-1]):
            text, partial = joined_bytes(partial + text)
        for character in text:
            if character.isspace():
                if word:
                    word.gap = " "
                word = None
            elif word and (labels.word_spaces or _goes_on(word.letters, character)):
                word.letters += character
                word.after = after
            elif character != "\ufeff":
                word = Spoken(character, first, after)
                words.append(word)
    return words


def _goes_on(letters: str, character: str) -> bool:
    if needs_no_space(character) or needs_no_space(letters[0]):
        return unicodedata.category(character).startswith("M")  # such as a vowel sign of Thai
    return True


def _joined(words: list[Spoken]) -> str:
    return "".join([word.text + word.gap for word in words])


class Moment(NamedTuple):
    """The beam after some frames: each hypothesis's score, and the step that marks its end."""

    frames: int
    hypotheses: list[tuple[float, Step]]


class Clues(NamedTuple):
    agreement: float  # the log odds that a hypothesis of the beam has this word in this place
    text_nats: float  # how much the word surprises the language model
    sound_doubt: float  # the logarithm of how much its alignment surprises the recogniser
    length: float  # the logarithm of its letters. A long word is always more of a surprise


# From `python -m benchmarks.confidence_weights`.
_WEIGHTS = Clues(agreement=0.36, text_nats=-0.14, sound_doubt=-0.54, length=1.36)
_BIAS = -1.46


def confidence(word: Spoken, moment: Moment, labels: Labels) -> float:
    """How likely the word is to be right: a logistic regression on its clues."""
    log_odds = _BIAS + sum(map(operator.mul, _WEIGHTS, clues(word, moment, labels)))
    return round(1 / (1 + math.exp(-log_odds)), 4)


def clues(word: Spoken, moment: Moment, labels: Labels) -> Clues:
    share = _share_with(word, moment, labels)
    text_nats = word.first.text_log_prob - word.after.text_log_prob
    sound_nats = word.first.sound_log_prob - word.after.sound_log_prob
    return Clues(
        agreement=math.log((share + _UNSEEN_SHARE) / (1 - share + _UNSEEN_SHARE)),
        text_nats=min(text_nats, _MOST_TEXT_NATS),
        sound_doubt=math.log(max(0, sound_nats) + _LEAST_SOUND_NATS),
        length=math.log(len(word.letters)),
    )


def _share_with(word: Spoken, moment: Moment, labels: Labels) -> float:
    """The share of the beam's probability that has the same word in some of the same frames."""
    if len(moment.hypotheses) == 1:
        return 1.0
    start, stop = word.first.frame, word.after.frame
    best_score = max(score for score, _ in moment.hypotheses)
    agreeing = total = 0.0
    for score, end in moment.hypotheses:
        weight = math.exp(score - best_score)
        total += weight
        for rival in _spoken_words(end.chain(start - _SLACK_FRAMES), labels):
            overlaps = rival.first.frame < stop and rival.after.frame > start
            if overlaps and rival.letters == word.letters:
                agreeing += weight
                break
    return agreeing / total


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start_frame: int
    end_frame: int  # one past its last
    confidence: float
    start: float | None  # in seconds, if the length of a frame is known
    end: float | None
    final: bool  # no later frame can change it

    def as_dict(self) -> dict[str, object]:
        """As JSON has it."""
        values = ((name, getattr(self, name)) for name in _JSON_KEYS)
        return {name: value for name, value in values if value is not None}


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]


class Transcriber:
    """It turns steps into final words, and then lets the steps go, so that memory stays flat."""

    def __init__(self, labels: Labels, first_step: Step, frame_seconds: float) -> None:
        self._labels = labels
        self._frame_seconds = frame_seconds
        self.shared_step = first_step  # every hypothesis goes through it
        self._moments: deque[Moment] = deque(maxlen=_MOST_MOMENTS)
        self._final_text = ""
        self._final_words: list[Word] = []

    def remember(self, moment: Moment) -> None:
        self._moments.append(moment)

    def share(self, step: Step) -> None:
        """All hypotheses now go through this step, so the whole words before it are final."""
        newly_shared = step.chain(self.shared_step.frame)[:-1]
        self.shared_step = step
        letters = "".join(self._labels.texts[each.label] for each in newly_shared)
        if not any(each == " " or needs_no_space(each) or is_byte(each) for each in letters):
            return  # no word can have ended
        steps = step.chain()
        words = _spoken_words(steps, self._labels)
        if words and not words[-1].gap:
            first_open = words.pop().first  # more letters may come
        elif is_byte("".join(self._labels.texts[each.label] for each in steps[:-1])[-1:]):
            return  # the text ends inside a character
        else:
            first_open = step
        while words and words[-1].after.frame > first_open.frame:  # one label has several words
            first_open = words.pop().first
        self._final_text += _joined(words)
        self._final_words += [self._word(word, self._moments[-1], final=True) for word in words]
        first_open.earlier = None
        while len(self._moments) > 1 and self._moments[0].frames < first_open.frame:
            self._moments.popleft()

    def text(self, end: Step) -> str:
        """Of the hypothesis that has this end."""
        return (self._final_text + _joined(_spoken_words(end.chain(), self._labels))).rstrip()

    def transcript(self, now: Moment, finished: bool) -> Transcript:
        """Of the first hypothesis."""
        _, end = now.hypotheses[0]
        words = _spoken_words(end.chain(), self._labels)
        open_words = [self._word(word, now, finished) for word in words]
        return Transcript(self.text(end), self._final_words + open_words)

    def _word(self, word: Spoken, now: Moment, final: bool) -> Word:
        start_frame, end_frame = word.first.frame, word.after.frame
        later = (moment for moment in self._moments if moment.frames >= end_frame + RIVAL_FRAMES)
        return Word(
            word=word.text,
            start_frame=start_frame,
            end_frame=end_frame,
            confidence=confidence(word, next(later, now), self._labels),
            start=self._seconds(start_frame),
            end=self._seconds(end_frame),
            final=final,
        )

    def _seconds(self, frame: int) -> float | None:
        return round(frame * self._frame_seconds, 6) if self._frame_seconds else None
