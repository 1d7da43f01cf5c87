"""Every setting's default, help and check, stated once. Flags and TOML keys derive from here.

A setting that the user gave travels in a plain dict (`Given`). The plan fills in the rest, and
only then is there a `Settings`, in which nothing is unset.
"""

import codecs
import dataclasses
import difflib
import math
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from rnnlm_cli.errors import InputError

Given = dict[str, Any]
Texts = tuple[str, ...]  # of a flag that can be repeated
MAX_VOCAB_SIZE = 2_000_000
LEARNT_TOKENIZERS = ("word", "char", "bpe")


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wanted: str


def between(low: float, high: float) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def one_of(*names: str) -> Rule:
    return Rule(lambda value: value in names, f"one of {', '.join(names)}")


def matching(pattern: str, wanted: str) -> Rule:
    return Rule(lambda value: bool(re.fullmatch(pattern, value)), wanted)


def parse_seconds(duration: str) -> float:
    """'90s', '5m', '1h30m' or bare seconds, as seconds. NaN for anything else."""
    number = r"\s*(\d+(?:\.\d+)?)\s*"
    match = re.fullmatch(
        f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}(?:s|sec)?)?", duration.strip().lower()
    )
    if not match or not any(match.groups()):
        return math.nan
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


def parse_bytes(size: str) -> float:
    """'5MB', '800 kB' or '1.5GiB', as bytes. NaN for anything else: a bare 5 could mean 5 MB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])(i?)b?|b)", size.strip().lower())
    if not match:
        return math.nan
    return float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")


def _is_text_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return bool(codecs.lookup(name))


def _is_pattern(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False


ANYTHING = Rule(lambda value: True, "")
# Larger values would overflow the arithmetic that uses them.
NOT_HUGE = Rule(lambda value: 0 < value <= 1e30, "above 0 and at most 1e30")
POSITIVE = Rule(lambda value: 0 < value < math.inf, "above 0")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "0 or more")
FINITE = Rule(lambda value: abs(value) <= 1e30, "a number from -1e30 to 1e30")
PROBABILITY = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
SEED = between(0, 2**32 - 1)
DURATION = Rule(lambda value: 0 < parse_seconds(value) <= 1e30, "a duration such as 90s, 5m or 2h")

SIZE = Rule(lambda value: 0 < parse_bytes(value) <= 1e30, "a size such as 800kB, 5MB or 1GB")


def setting(default: Any, help: str, rule: Rule = ANYTHING, *, auto: bool = False) -> Any:
    """Declare a field. With `auto` the plan chooses, and `default` is only its starting point."""
    return dataclasses.field(default=default, metadata={"help": help, "rule": rule, "auto": auto})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Group:
    def __post_init__(self) -> None:
        self.checked(vars(self))

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Given:
        """`values` with their names, types and ranges checked, less those that are None."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        given = {}
        for key, value in values.items():
            name = key.replace("-", "_").lower()
            if name not in fields:
                close = difflib.get_close_matches(name, fields, n=1)
                hint = (
                    f"Did you mean '{close[0]}'?" if close else f"These exist: {', '.join(fields)}."
                )
                raise InputError(f"There is no setting '{key}'. {hint}")
            if value is not None:
                given[name] = _checked_value(fields[name], value)
        return given

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """This group's settings, picked out of `values`."""
        return cls(**cls.checked({name: values[name] for name in cls.names() if name in values}))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]


def _checked_value(field: dataclasses.Field[Any], value: Any) -> Any:
    if field.type is float and type(value) is int:
        value = float(value)
    if field.type is str and (isinstance(value, Path) or type(value) in (int, float)):
        value = str(value)
    if field.type == Texts:
        values = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str) and item for item in values):
            raise InputError(
                f"{flag(field.name)} must be a text or a list of texts, not {value!r}."
            )
        return tuple(values)
    if type(value) is not field.type:
        kinds: dict[Any, str] = {int: "a whole number", float: "a number", bool: "true or false"}
        wanted = kinds.get(field.type, "text")
        raise InputError(f"{flag(field.name)} must be {wanted}, not {value!r}.")
    if field.name == "tokenizer" and value.lower() in ("auto", *LEARNT_TOKENIZERS):
        return value.lower()
    rule = field.metadata["rule"]
    if value == field.default or rule.holds(value):
        return value
    if isinstance(value, str) and rule.holds(value.lower()):
        return value.lower()
    raise InputError(f"{flag(field.name)} must be {rule.wanted}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Reading(Group):
    """Reading files"""

    encoding: str = setting(
        "utf-8",
        "How the files are encoded: utf-8, gb18030, shift_jis, latin-1, utf-16...",
        Rule(_is_text_encoding, "an encoding that Python knows, such as gb18030 or latin-1"),
    )
    encoding_errors: str = setting(
        "strict",
        "What to do with an invalid byte: strict (stop), replace, ignore or backslashreplace.",
        one_of("strict", "replace", "ignore", "backslashreplace"),
    )
    field: str = setting("", "The column or JSON path with the text: body, messages[].text")
    extract: str = setting(
        "",
        "A regular expression. Keep its first group in each line; drop lines that do not match.",
        Rule(_is_pattern, "a valid regular expression"),
    )
    exclude: Texts = setting((), "Leave out a folder's files that match, as '*.md'. Repeatable.")


@dataclass(frozen=True, kw_only=True)
class Conditioning(Group):
    """Labels"""

    label: str = setting("", "The field with each record's category. One model learns them all.")


@dataclass(frozen=True, kw_only=True)
class Tokenizing(Group):
    """Tokens and sequences"""

    tokenizer: str = setting(
        "auto", "auto, word, char, bpe, or a run folder, SentencePiece model or token list."
    )
    vocab_size: int = setting(
        MAX_VOCAB_SIZE, "Largest vocabulary, with special tokens.", between(4, MAX_VOCAB_SIZE),
        auto=True,
    )  # fmt: skip
    min_count: int = setting(1, "Rarer words or characters become <unk>.", POSITIVE, auto=True)
    lowercase: bool = setting(False, "Lower-case all text, now and whenever the model is used.")
    sequence: str = setting(
        "auto",
        "What the model reads as one text: auto, line, paragraph, document (a file or a record), "
        "or stream (everything).",
        one_of("auto", "line", "paragraph", "document", "stream"),
    )
    seed: int = setting(0, "Fixes the split and every other random choice.", SEED)


@dataclass(frozen=True, kw_only=True)
class Shape(Group):
    """Network"""

    cell: str = setting("lstm", "lstm, gru or elman.", one_of("lstm", "gru", "elman"))
    hidden: int = setting(128, "Units in each layer.", between(1, 16_384), auto=True)
    layers: int = setting(1, "Recurrent layers.", between(1, 32), auto=True)
    embedding: int = setting(128, "Width of a token's vector.", between(1, 16_384), auto=True)
    textbook: bool = setting(
        False, "The classic network: untied output; no normalisation, gain or residual path."
    )
    lookup_rows: int = setting(
        0, "Learnt rows for the commonest n-grams; 0 for none.", between(0, 50_000_000), auto=True
    )
    lookup_order: int = setting(
        3, "Tokens in the longest of those n-grams.", between(1, 12), auto=True
    )
    direct_path: str = setting(
        "off", "on or off: a matrix from the input to the output.", one_of("on", "off"), auto=True
    )


@dataclass(frozen=True, kw_only=True)
class Regularising(Group):
    """Regularisation"""

    dropout: float = setting(0.0, "Dropout on each layer's output.", PROBABILITY, auto=True)
    input_dropout: float = setting(0.0, "Dropout on the input features.", PROBABILITY, auto=True)
    embedding_dropout: float = setting(0.0, "Dropout on whole tokens.", PROBABILITY, auto=True)
    weight_dropout: float = setting(0.0, "Dropout on recurrent weights.", PROBABILITY, auto=True)
    lookup_dropout: float = setting(0.0, "Dropout on whole lookup rows.", PROBABILITY, auto=True)
    weight_decay: float = setting(0.0, "Decay of the layers' matrices.", NOT_NEGATIVE, auto=True)
    embedding_decay: float = setting(0.0, "Decay of the embeddings.", NOT_NEGATIVE, auto=True)


@dataclass(frozen=True, kw_only=True)
class Optimizing(Group):
    """Training"""

    time: str = setting("", "Fit the whole command into this long: 90s, 5m, 2h.", DURATION)
    max_size: str = setting("", "Fit the saved weights into this much: 800kB, 5MB, 1GB.", SIZE)
    with_ngram: bool = setting(False, "Also estimate an n-gram model, and mix the two.")
    epochs: float = setting(1.0, "Passes over the training data.", NOT_HUGE, auto=True)
    batch_size: int = setting(32, "Sequences in a batch.", between(1, 65_536), auto=True)
    bptt: int = setting(32, "Most tokens a gradient goes back.", between(1, 65_536), auto=True)
    optimizer: str = setting("muon", "muon, adamw or sgd.", one_of("muon", "adamw", "sgd"))
    lr: float = setting(0.02, "Peak learning rate.", NOT_HUGE, auto=True)
    embedding_pace: float = setting(1.0, "The embedding's rate, over --lr.", NOT_HUGE, auto=True)
    spelling_pace: float = setting(
        0.0,
        "The rate at which tokens that are spelt alike learn from each other, over --lr.",
        between(0, 100),
        auto=True,
    )
    lookup_pace: float = setting(1.0, "The lookup rows' rate, over --lr.", NOT_HUGE, auto=True)
    mark_weight: float = setting(
        0.0,
        "Extra weight in the loss for where the punctuation and the end of a text go.",
        between(0, 100),
        auto=True,
    )
    schedule: str = setting(
        "linear",
        "linear: warm up, hold, decay to zero. halving: hold for 30%, then halve nine times.",
        one_of("linear", "halving"),
    )
    clip: float = setting(1.0, "Largest norm of the mean loss's gradient.", POSITIVE, auto=True)
    softmax: str = setting(
        "exact",
        "exact or sampled, for training. Reported figures always use the exact one.",
        one_of("exact", "sampled"),
        auto=True,
    )
    backprop: str = setting(
        "whole",
        "whole: one backward pass for a batch. per-step: one for each time step, which gives the "
        "same gradient more slowly.",
        one_of("whole", "per-step"),
    )
    candidates: int = setting(384, "Words a sampled softmax draws.", POSITIVE, auto=True)
    embedding_start: str = setting(
        "random",
        "random, or counts: tokens with similar neighbours start with similar vectors.",
        one_of("random", "counts"),
        auto=True,
    )


@dataclass(frozen=True, kw_only=True)
class Running(Group):
    """Machine"""

    threads: int = setting(1, "CPU threads.", between(1, 1024), auto=True)
    device: str = setting(
        "auto",
        "auto (CUDA if there is one, else the CPU), cpu, cuda, cuda:N or mps.",
        matching(r"auto|cpu|mps|cuda(:\d+)?", "auto, cpu, cuda or mps"),
    )


@dataclass(frozen=True, kw_only=True)
class Operating(Group):
    """How the run is carried out"""

    workers: int = setting(1, "Processes that share each batch.", between(1, 256))
    precision: str = setting(
        "auto",
        "auto trains in 16 bits if the hardware can; fp32 does not. Scores always use fp32.",
        one_of("auto", "fp32"),
    )
    tensorboard: bool = setting(False, "Also log to the run's tensorboard folder.")
    checkpoint_every: str = setting("60s", "Time between checkpoints.", DURATION)


@dataclass(frozen=True, kw_only=True)
class Settings(
    Operating, Running, Optimizing, Regularising, Shape, Tokenizing, Conditioning, Reading
):
    """Settings"""


# In the order that `train --help` shows them.
TRAINING_GROUPS = (
    Reading,
    Conditioning,
    Tokenizing,
    Shape,
    Optimizing,
    Regularising,
    Operating,
    Running,
)
# These say how a run is carried out, not what it computes: they may change on --resume.
OPERATIONAL = (*Running.names(), *Operating.names())
# A run saved before these existed has their defaults.
SINCE_FORMAT_2 = (
    "lookup_rows", "lookup_order", "direct_path", "lookup_dropout", "embedding_start", "max_size",
    "with_ngram", "embedding_pace", "lookup_pace", "spelling_pace", "extract", "exclude", "label",
    "mark_weight",
)  # fmt: skip
# Those that bear on series and images too.
SIGNAL_SETTINGS = (
    "cell", "hidden", "layers", "dropout", "weight_decay", "epochs", "batch_size", "lr", "seed",
    "threads", "device",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Sampling(Group):
    """Sampling"""

    count: int = setting(1, "Samples to make.", between(1, 1_000_000))
    max_tokens: int = setting(
        200, "Most tokens in one sample; for a document, 10,000 by default.", between(1, 10_000_000)
    )
    temperature: float = setting(1.0, "Below 1 is safer, above 1 wilder, 0 greedy.", NOT_NEGATIVE)
    top_k: int = setting(0, "Draw from the K likeliest tokens; 0 for all.", NOT_NEGATIVE)
    top_p: float = setting(
        1.0,
        "Draw from the likeliest tokens that make up this much probability.",
        Rule(lambda value: 0 < value <= 1, "above 0 and at most 1"),
    )
    allow_unk: bool = setting(False, "Let the model generate <unk>.")
    pattern: str = setting("", "A regular expression that each sample matches, with its prompt.")
    unique: bool = setting(False, "Give no sample twice.")
    new: bool = setting(False, "Give no sample that is a sequence of the training text.")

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


@dataclass(frozen=True, kw_only=True)
class Part(Group):
    """Labels and mixing"""

    label: str = setting("", "Of a run trained with --label, the category to use.")
    part: str = setting(
        "",
        "Of a run trained --with-ngram, use only this part: recurrent or ngram.",
        one_of("recurrent", "ngram"),
    )


@dataclass(frozen=True, kw_only=True)
class Mixing(Part):
    """Labels and mixing"""

    mix: str = setting("", "A second model, to interpolate with token by token.")
    mix_weight: str = setting(
        "auto",
        "The second model's weight. auto fits it to the text of --fit-on.",
        matching(r"auto|0(\.\d*)?|\.\d+|1(\.0*)?", "auto or a number from 0 to 1"),
    )
    fit_on: str = setting(
        "", "The text to fit weights and settings on. The default is the run's validation text."
    )


@dataclass(frozen=True, kw_only=True)
class Rescoring(Group):
    """Weights"""

    lm_weight: float = setting(0.3, "Weight of the model's natural-log probability.", FINITE)
    word_bonus: float = setting(0.0, "Added for each word.", FINITE)
    unk_penalty: float = setting(10.0, "Subtracted for each unknown word.", FINITE, auto=True)
    acoustic_scale: float = setting(0.1, "Weight of a Kaldi list's acoustic cost.", FINITE)
    old_lm_weight: float = setting(1.0, "Weight of a Kaldi list's own LM cost.", FINITE)


@dataclass(frozen=True, kw_only=True)
class Decoding(Group):
    """Search"""

    beam: int = setting(24, "Hypotheses kept after each frame.", between(1, 10_000))
    lm_weight: float = setting(
        0.6, "Weight of the model's natural-log probability.", between(0, 100)
    )
    word_bonus: float = setting(0.5, "Added for each word.", between(-1000, 1000))
    hotword_bonus: float = setting(8.0, "Added for each of the --hotwords.", between(0, 1000))
    nbest: int = setting(
        0, "List this many hypotheses for a clip, with scores.", between(1, 10_000)
    )


@dataclass(frozen=True, kw_only=True)
class Labelling(Group):
    """Labels"""

    blank: str = setting("", "The CTC blank: a label, or a column counted from 0.", auto=True)
    separator: str = setting("", "The label between words, or its column.", auto=True)


def read_config(path: Path) -> Given:
    try:
        return Settings.checked(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"In the config {path}: {error}") from error
