"""The settings of the commands that use a trained model."""

import dataclasses
import re
from dataclasses import dataclass
from typing import TypeVar

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import (
    DURATION,
    ENCODING,
    FINITE,
    NOT_NEGATIVE,
    PATTERN,
    SIZE,
    Group,
    Rule,
    Texts,
    between,
    flag,
    matching,
    one_of,
    setting,
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import Reading, Running

FRAME_SECONDS = Rule(lambda value: 0 < value <= 1, "in seconds, above 0 and at most 1")


def _is_share_or_count(text: str) -> bool:
    if re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%", text):
        return 0 < float(text[:-1]) <= 100
    return bool(re.fullmatch(r"\d{1,15}", text)) and int(text) > 0


@dataclass(frozen=True, kw_only=True)
class Sampling(Group):
    """Sampling"""

    count: int = setting(1, "Samples to make.", between(1, 1_000_000))
    max_tokens: int = setting(
        200,
        "Most tokens in a sample. For a model of documents, the default is 10,000.",
        between(1, 10_000_000),
    )
    min_tokens: int = setting(
        0, "Go on into further sequences until a sample has so many tokens.", between(0, 5_000_000)
    )
    temperature: float = setting(
        1.0,
        "Lower values favour the likelier tokens, and 0 always takes the likeliest.",
        NOT_NEGATIVE,
    )
    top_k: int = setting(0, "Draw from the N likeliest tokens; 0 for all.", NOT_NEGATIVE)
    top_p: float = setting(
        1.0,
        "Draw from the likeliest tokens that make up this much probability.",
        Rule(lambda value: 0 < value <= 1, "above 0 and at most 1"),
    )
    allow_unk: bool = setting(False, "Let the model generate <unk>.")
    pattern: str = setting("", "Each sample, with its prompt, must match this.", metavar="REGEX")
    unique: bool = setting(False, "Never give the same sample twice.")
    new: bool = setting(False, "Never give a sample that is in the training text.")

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-5 or self.top_k == 1

    @property
    def judges_sequences(self) -> bool:
        """If so, a sample of a stream is one line."""
        return bool(self.pattern or self.unique or self.new)


@dataclass(frozen=True, kw_only=True)
class Completing(Group):
    """Suggestions"""

    count: int = setting(5, "Words to suggest.", between(1, 1000))
    exact: bool = setting(False, "Allow for no slip, accent or capital: begin just as typed.")
    no_cache: bool = setting(False, "Do not recall the words of the prompt.")


@dataclass(frozen=True, kw_only=True)
class Selecting(Group):
    """Selecting"""

    keep: str = setting(
        "10%",
        "The share or the number of lines or records to keep.",
        Rule(_is_share_or_count, "a share such as 10%, or a whole number such as 5000"),
        metavar="N%|N",
    )
    like_encoding: str = setting("", "The encoding of --like, if the pool has another.", ENCODING)
    like_field: str = setting("", "As --field, but only for --like.")
    like_extract: str = setting("", "As --extract, but only for --like.", PATTERN, metavar="REGEX")

    def count_among(self, total: int) -> int:
        if self.keep.endswith("%"):
            return max(1, round(total * float(self.keep[:-1]) / 100))
        return int(self.keep)


@dataclass(frozen=True, kw_only=True)
class Part(Group):
    """Labels and mixing"""

    label: str = setting("", "The category to use, in a run trained with --label.")
    part: str = setting(
        "",
        "Use one part of a --with-ngram run: recurrent or ngram.",
        one_of("recurrent", "ngram"),
    )


@dataclass(frozen=True, kw_only=True)
class Mixing(Part):
    """Labels and mixing"""

    mix: str = setting("", "A second model, to mix with the first at every token.", metavar="RUN")
    mix_weight: str = setting(
        "auto",
        "The second model's weight. auto fits it to the text of --fit-on.",
        matching(r"auto|0(\.\d*)?|\.\d+|1(\.0*)?", "auto or a number from 0 to 1"),
        metavar="X",
    )
    fit_on: str = setting(
        "",
        "The text to fit weights and settings on. The default is the run's validation text.",
        metavar="FILE",
    )


@dataclass(frozen=True, kw_only=True)
class Recalling(Group):
    """Recall"""

    remember: Texts = setting(
        (), "Read this text first, and recall it. Repeatable.", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class Using(Running, Reading, Recalling, Mixing):
    """How a model is loaded and run, and how its texts are read."""


_LIMIT = matching(
    r"\d+\.?\d*(e\+?\d+)?|(100|\d?\d(\.\d+)?)%", "a perplexity, or a share such as 95%"
)
# Flags of `score`, and those that each cannot go with.
_SCORING_CLASHES = {
    "per_token": "per_word annotate classify",
    "per_word": "annotate classify",
    "classify": "label context cache remember",
    "group": "below above classify context",
}


@dataclass(frozen=True, kw_only=True)
class Scoring(Group):
    """Scores"""

    per_token: bool = setting(False, "Give a row for each token.")
    per_word: bool = setting(False, "Give a row for each word.")
    context: bool = setting(False, "Read each line after those above it.")
    annotate: bool = setting(False, "Write the input's own records, with their scores added.")
    prefix: str = setting("", "Put this before the names that --annotate adds.")
    below: str = setting(
        "", "Keep those with at most this perplexity, or percentile: 95%.", _LIMIT, metavar="X"
    )
    above: str = setting("", "Keep those with a higher one.", _LIMIT, metavar="X")
    classify: bool = setting(False, "Add the likeliest label, and its probability.")
    group: str = setting(
        "", "Each row is a word. Rows with one value of this field are a text.", metavar="FIELD"
    )
    skip_bad: bool = setting(False, "Leave out broken records, count them, and go on.")
    workers: int = setting(0, "Processes that score.", between(1, 1024), auto=True)

    @property
    def keeps_records(self) -> bool:
        """If so, every line or record is taken whole, even if it lacks the wanted text."""
        return bool(self.annotate or self.below or self.above)

    def require_sense(self, using: Using, cache: bool) -> None:
        given = {name for name, value in (self.flags() | using.flags()).items() if value}
        given |= {"cache"} if cache else set()
        for name in given & _SCORING_CLASHES.keys():
            for other in given.intersection(_SCORING_CLASHES[name].split()):
                raise InputError(f"{flag(name)} cannot go with {flag(other)}. Choose one.")
        for name in given & {"group", "prefix"} if not self.annotate else ():
            raise InputError(f"{flag(name)} needs --annotate.")
        warn_of_idle_flags(given, is_in_order=bool(given & {"context", "cache", "remember"}))


@dataclass(frozen=True, kw_only=True)
class Shrinking(Using):
    """Shrinking"""

    max_size: str = setting(
        "",
        "The new file's largest size. The default is half the old one, and at most 10MB.",
        SIZE,
        metavar="SIZE",
    )
    time: str = setting(
        "",
        "Also train, to win back what is lost, and finish in this time.",
        DURATION,
        metavar="TIME",
    )


@dataclass(frozen=True, kw_only=True)
class Rescoring(Group):
    """Weights"""

    lm_weight: float = setting(0.3, "Weight of the model's natural-log probability.", FINITE)
    word_bonus: float = setting(0.0, "Added to the score for each word.", FINITE)
    unk_penalty: float = setting(
        10.0, "Subtracted from it for each unknown word.", FINITE, auto=True
    )
    hotword_bonus: float = setting(8.0, "Added for each of the --hotwords.", between(0, 1000))
    acoustic_scale: float = setting(0.1, "Weight of a Kaldi list's acoustic cost.", FINITE)
    old_lm_weight: float = setting(1.0, "Weight of a Kaldi list's own LM cost.", FINITE)


@dataclass(frozen=True, kw_only=True)
class Decoding(Group):
    """Search"""

    beam: int = setting(24, "Hypotheses kept after each frame.", between(1, 10_000))
    lm_weight: float = setting(
        0.6, "Weight of the model's natural-log probability.", between(0, 100)
    )
    word_bonus: float = setting(0.5, "Added to the score for each word.", between(-1000, 1000))
    hotword_bonus: float = setting(8.0, "Added for each of the --hotwords.", between(0, 1000))
    nbest: int = setting(0, "List N hypotheses for each clip, with scores.", between(1, 10_000))
    frame_seconds: float = setting(
        0.0, "The length of a frame, for word times. For wav2vec2 it is 0.02.", FRAME_SECONDS
    )


@dataclass(frozen=True, kw_only=True)
class Choosing(Group):
    """Search"""

    beam: int = setting(24, "Texts kept after each key.", between(1, 10_000))
    nbest: int = setting(0, "List N texts for each line, with scores.", between(1, 10_000))
    eos: bool = setting(False, "Each line is a whole sentence, so score its end too.")


Searching = TypeVar("Searching", Decoding, Choosing)


def with_room_for_list(options: Searching) -> Searching:
    """With a beam that is wide enough for `nbest`."""
    if options.nbest > options.beam and options.is_given("beam"):
        raise InputError(f"--nbest {options.nbest} needs a --beam of at least {options.nbest}.")
    return dataclasses.replace(options, beam=max(options.beam, options.nbest))


@dataclass(frozen=True, kw_only=True)
class Labelling(Group):
    """Labels"""

    blank: str = setting("", "The CTC blank: a label, or a column counted from 0.", auto=True)
    separator: str = setting("", "The label between words, or its column.", auto=True)
