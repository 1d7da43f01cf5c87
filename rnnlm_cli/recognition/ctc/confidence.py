"""How likely a word of the chosen text is to be right: a logistic regression on four clues."""

import math
import operator
from typing import NamedTuple

from rnnlm_cli.recognition.ctc.alignment import Spoken, Step, spoken_words
from rnnlm_cli.recognition.ctc.inputs.labels import Labels

RIVAL_FRAMES = 8  # after a word's end, its rivals have ended too, and few have been dropped
_SLACK_FRAMES = 6  # by which a rival may begin the same word earlier
_UNSEEN_SHARE = 0.001  # stands for the hypotheses that the beam has dropped
_LEAST_SOUND_NATS = 0.003
_MOST_TEXT_NATS = 30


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
        for rival in spoken_words(end.chain(start - _SLACK_FRAMES), labels):
            overlaps = rival.first.frame < stop and rival.after.frame > start
            if overlaps and rival.letters == word.letters:
                agreeing += weight
                break
    return agreeing / total
