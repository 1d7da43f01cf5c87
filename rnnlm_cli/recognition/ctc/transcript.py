"""The words of a search so far: which are final, when they were said, and how sure they are."""

from collections import deque
from dataclasses import dataclass

from rnnlm_cli.recognition.ctc.alignment import (
    Spoken,
    Step,
    joined,
    may_end_a_word,
    spoken_words,
)
from rnnlm_cli.recognition.ctc.confidence import RIVAL_FRAMES, Moment, confidence
from rnnlm_cli.recognition.ctc.inputs.labels import Labels
from rnnlm_cli.recognition.tree.prefixes import is_byte

_MOST_MOMENTS = 1000
_JSON_KEYS = ("word", "start_frame", "end_frame", "confidence", "start", "end")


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
        if not any(may_end_a_word(self._labels.texts[each.label]) for each in newly_shared):
            return
        steps = step.chain()
        words = spoken_words(steps, self._labels)
        if words and not words[-1].gap:
            first_open = words.pop().first  # more letters may come
        elif is_byte("".join(self._labels.texts[each.label] for each in steps[:-1])[-1:]):
            return  # the text ends inside a character
        else:
            first_open = step
        while words and words[-1].after.frame > first_open.frame:  # one label has several words
            first_open = words.pop().first
        self._final_text += joined(words)
        self._final_words += [self._word(word, self._moments[-1], final=True) for word in words]
        first_open.earlier = None
        while len(self._moments) > 1 and self._moments[0].frames < first_open.frame:
            self._moments.popleft()

    def text(self, end: Step) -> str:
        """Of the hypothesis that has this end."""
        return (self._final_text + joined(spoken_words(end.chain(), self._labels))).rstrip()

    def transcript(self, now: Moment, finished: bool) -> Transcript:
        """Of the first hypothesis."""
        _, end = now.hypotheses[0]
        words = spoken_words(end.chain(), self._labels)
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
