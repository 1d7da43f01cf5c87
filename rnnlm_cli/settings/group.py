"""How settings are declared in groups, and how given values are checked."""

import dataclasses
import difflib
import functools
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from rnnlm_cli.errors import InputError, warn

Texts = tuple[str, ...]  # of a flag that can be repeated

GIVEN, CONFIGURED, AS_BEFORE = "as given", "from the config file", "as given to the earlier run"
LEARNT_TOKENIZERS = ("word", "char", "bpe")

_MACHINE = "threads device"
_LOOKUP = "lookup_order lookup_width lookup_dropout lookup_forgetting lookup_pace"
_WEIGHTS = "lm_weight word_bonus unk_penalty hotword_bonus acoustic_scale old_lm_weight"

# No flag is ignored in silence. Here are the flags, the facts that make them idle, and the reason.
_IDLE_FLAGS: list[tuple[str, dict[str, Any], str]] = [
    # From the command line alone.
    ("count temperature top_k top_p seed", {"has_beam": True}, "--beam draws nothing at random"),
    ("unique", {"has_beam": True}, "--beam never lists a text twice"),
    ("top_k top_p seed", {"temperature": 0}, "--temperature 0 always takes the likeliest token"),
    ("temperature top_p seed", {"top_k": 1}, "--top-k 1 leaves only one token"),
    ("pattern", {"pattern": ""}, "it is empty"),
    ("field extract exclude", {"reads_text": False}, "no text of yours is read"),
    ("encoding encoding_errors", {"reads_file": False}, "no text file of yours is read"),
    ("label", {"command": "shrink", "reads_text": False}, "no text is given to --fit-on"),
    ("hotword_bonus", {"has_hotwords": False}, "there are no --hotwords"),
    ("frame_seconds", {"gives_times": False}, "only JSON, .ctm, .srt and a stream have word times"),
    ("workers", {"is_in_order": True}, "each score depends on the text above it"),
    # From the model or the input.
    ("part", {"parts": 1}, "this model has only one part"),
    (_MACHINE, {"is_ngram": True}, "an n-gram model runs on one CPU thread"),
    ("threads", {"uses_threads": False}, "numpy does this work, and chooses its own threads"),
    ("device", {"uses_torch": False}, "this work runs on the CPU, without torch"),
    ("fit_on", {"fits": False}, "no --mix weight or --dynamic is fitted"),
    ("unk_penalty", {"has_unknown_words": False}, "this model has no unknown words"),
    ("acoustic_scale old_lm_weight", {"has_kaldi_costs": False}, "this list has no Kaldi costs"),
    (_WEIGHTS, {"only_costs": True}, "--costs writes the model's own costs, without weights"),
    ("labels", {"is_idx": False}, "only IDX pictures have a label file"),
    ("encoding encoding_errors label_column", {"is_csv": False}, "these pictures are no CSV file"),
    ("label", {"uses_own_corpus": True}, "the run's corpus has its own labels"),
    # From the plan of a run.
    ("min_count", {"tokenizer": "bpe"}, "bpe keeps every word, in pieces"),
    ("min_count vocab_size", {"has_fixed_tokens": True}, "that tokenizer has its own vocabulary"),
    ("seed", {"draws_split": False}, "it only chooses the held-out text, which is already chosen"),
    ("candidates", {"softmax": "exact"}, "this run uses the exact softmax"),
    (_LOOKUP, {"lookup_rows": 0}, "this network has no lookup tables; --lookup-rows adds them"),
    ("spelling_pace", {"tokens_are_characters": True}, "each token is one character"),
    ("batch_growth", {"ends_before_growth": True}, "this run ends before a batch would grow"),
    ("lookup_forgetting", {"ends_before_relearning": True}, "this run learns its rows only once"),
    ("embedding_start", {"is_inherited": True}, "--init-from gives the starting weights"),
]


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
    number, prefix, binary = match.groups()
    base = 1024 if binary else 1000
    power = {None: 0, "k": 1, "m": 2, "g": 3}[prefix]
    return float(number) * base**power


def is_text_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def is_pattern(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def is_cell(name: str) -> bool:
    from rnnlm_cli.network.cells import CELLS  # here, so that --help does not wait for numpy

    return name in CELLS


CELL = Rule(is_cell, "one of lstm, gru, elman, or a cell that you added to network/cells.py")
ANYTHING = Rule(lambda value: True, "")
# Larger values would overflow the arithmetic that uses them.
NOT_HUGE = Rule(lambda value: 0 < value <= 1e30, "above 0 and at most 1e30")
POSITIVE = Rule(lambda value: 0 < value < math.inf, "above 0")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "0 or more")
FINITE = Rule(lambda value: abs(value) <= 1e30, "a number from -1e30 to 1e30")
PROBABILITY = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
ENCODING = Rule(is_text_encoding, "an encoding that Python knows, such as gb18030 or latin-1")
PATTERN = Rule(is_pattern, "a valid regular expression")
SEED = between(0, 2**32 - 1)
DURATION = Rule(lambda value: 0 < parse_seconds(value) <= 1e30, "a duration such as 90s, 5m or 2h")
SIZE = Rule(lambda value: 0 < parse_bytes(value) <= 1e30, "a size such as 800kB, 5MB or 1GB")


def setting(
    default: Any, help: str, rule: Rule = ANYTHING, *, auto: bool = False, metavar: str = "NAME"
) -> Any:
    """Declare a field. With `auto` the plan chooses, and `default` is only its starting point.

    `metavar` stands for the value of a text setting in the help.
    """
    metadata = {"help": help, "rule": rule, "auto": auto, "metavar": metavar}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Group:
    """Some settings. Each is open, and has its default, until it is given or chosen."""

    # For each setting that is no longer open, why it has its value.
    reasons: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.checked(self.values())

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls) if field.metadata}

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check the names, types and ranges of `values`, and leave out those that are None."""
        checked = {}
        for key, value in values.items():
            name = key.replace("-", "_").lower()
            if name not in cls.fields():
                raise InputError(f"There is no setting '{key}'. {_hint(name, list(cls.fields()))}")
            if value is not None:
                checked[name] = _checked_value(cls.fields()[name], value)
        return checked

    @classmethod
    def of(cls, **values: Any) -> Self:
        """With the settings that the user gives."""
        checked = cls.checked(values)
        return cls(**checked, reasons=dict.fromkeys(checked, GIVEN))

    def choose(self, reason: str, **values: Any) -> Self:
        """With those values, wherever the setting is still open."""
        chosen = {name: value for name, value in values.items() if self.is_open(name)}
        reasons = {**self.reasons, **dict.fromkeys(chosen, reason)}
        return dataclasses.replace(self, **chosen, reasons=reasons)

    def without(self, *names: str) -> Self:
        """With those settings open again."""
        defaults = {name: self.fields()[name].default for name in names}
        reasons = {name: reason for name, reason in self.reasons.items() if name not in names}
        return dataclasses.replace(self, **defaults, reasons=reasons)

    def is_open(self, name: str) -> bool:
        return (
            name not in self.reasons or getattr(self, name) == self.fields()[name].default == "auto"
        )

    def is_given(self, name: str) -> bool:
        return self.reasons.get(name) in (GIVEN, CONFIGURED, AS_BEFORE) and not self.is_open(name)

    def values(self, *groups: type["Group"]) -> dict[str, Any]:
        """Of those groups, or else of all settings."""
        return {name: getattr(self, name) for group in groups or [self] for name in group.fields()}

    def flags(self) -> dict[str, Any]:
        """What the user typed. A config file may list settings that a run does not use."""
        return {name: getattr(self, name) for name, why in self.reasons.items() if why == GIVEN}


def _hint(unknown: str, names: list[str]) -> str:
    close = difflib.get_close_matches(unknown, names, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"These exist: {', '.join(names)}."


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
        return tuple(_ruled(field, item) for item in values)
    if type(value) is not field.type:
        kinds: dict[Any, str] = {int: "a whole number", float: "a number", bool: "true or false"}
        wanted = kinds.get(field.type, "text")
        raise InputError(f"{flag(field.name)} must be {wanted}, not {value!r}.")
    if field.name == "tokenizer" and value.lower() in ("auto", *LEARNT_TOKENIZERS):
        return value.lower()
    return _ruled(field, value)


def _ruled(field: dataclasses.Field[Any], value: Any) -> Any:
    rule = field.metadata["rule"]
    if value == field.default or rule.holds(value):
        return value
    if isinstance(value, str) and rule.holds(value.lower()):
        return value.lower()
    raise InputError(f"{flag(field.name)} must be {rule.wanted}, not {value!r}.")


def warn_of_idle_flags(given: Collection[str], **facts: Any) -> None:
    """Warn of each given flag that these facts make idle."""
    for names, needed, reason in _IDLE_FLAGS:
        if needed.items() <= facts.items():
            for name in filter(given.__contains__, names.split()):
                warn(f"{flag(name)} has no effect: {reason}.")
