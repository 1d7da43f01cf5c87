"""The settings of reading text and of training. A run's config.toml holds them."""

import json
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import (
    CELL,
    CONFIGURED,
    DURATION,
    ENCODING,
    LEARNT_TOKENIZERS,
    NOT_HUGE,
    NOT_NEGATIVE,
    PATTERN,
    POSITIVE,
    PROBABILITY,
    SEED,
    SIZE,
    Group,
    Texts,
    between,
    matching,
    one_of,
    setting,
)
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.system import default_threads

MAX_VOCAB_SIZE = 2_000_000
FAIR_SIZE_RATIO = 1.15  # between the parameters of networks that are compared


@dataclass(frozen=True, kw_only=True)
class Reading(Group):
    """Reading files"""

    encoding: str = setting("utf-8", "The files' encoding, such as gb18030.", ENCODING)
    encoding_errors: str = setting(
        "strict",
        "What to do at an invalid byte: strict (stop), replace, ignore or backslashreplace.",
        one_of("strict", "replace", "ignore", "backslashreplace"),
    )
    field: str = setting("", "The column or JSON path (posts[].body) with the text.")
    extract: str = setting(
        "",
        "Keep the first group of each line that matches, and drop the other lines.",
        PATTERN,
        metavar="REGEX",
    )
    exclude: Texts = setting(
        (), "Skip files that match, such as '*.md'. Repeatable.", metavar="GLOB"
    )


ENCODING_FLAGS = ("encoding", "encoding_errors")
SELECTING_FLAGS = ("field", "extract", "exclude")  # they choose which text of a file is read


@dataclass(frozen=True, kw_only=True)
class Masking(Group):
    """Reading files"""

    mask: Texts = setting(
        (),
        "Hide private strings, or numbers. Repeatable.",
        one_of("private", "numbers"),
        metavar="private|numbers",
    )


@dataclass(frozen=True, kw_only=True)
class Conditioning(Group):
    """Labels"""

    label: str = setting("", "The field with a category that the model should learn.")


@dataclass(frozen=True, kw_only=True)
class Tokenizing(Group):
    """Tokens and sequences"""

    tokenizer: str = setting(
        "auto", "word, char, bpe, or the path of a run, a SentencePiece model or a token list."
    )
    vocab_size: int = setting(
        MAX_VOCAB_SIZE, "Largest vocabulary, with special tokens.", between(4, MAX_VOCAB_SIZE),
        auto=True,
    )  # fmt: skip
    min_count: int = setting(1, "Tokens seen fewer times become <unk>.", POSITIVE, auto=True)
    lowercase: bool = setting(False, "Lower-case all text, also when the model is used.")
    sequence: str = setting(
        "auto",
        "What the model reads as one text: line, paragraph, document (a file or a record), "
        "or stream (everything).",
        one_of("auto", *Mode),
    )
    seed: int = setting(0, "Fixes the split and every other random choice.", SEED)

    @property
    def tokenizer_file(self) -> Path | None:
        """What `--tokenizer` names. `word` is a keyword, and `./word` may be a run."""
        is_keyword = self.tokenizer in ("auto", *LEARNT_TOKENIZERS)
        return None if is_keyword else Path(self.tokenizer).expanduser()

    @property
    def mode(self) -> Mode:
        """Once `sequence` has been chosen."""
        return Mode(self.sequence)


@dataclass(frozen=True, kw_only=True)
class Shape(Group):
    """Network"""

    cell: str = setting("lstm", "lstm, gru or elman.", CELL)
    hidden: int = setting(128, "Units in each layer.", between(1, 16_384), auto=True)
    layers: int = setting(1, "Recurrent layers.", between(1, 32), auto=True)
    embedding: int = setting(128, "Width of a token's vector.", between(1, 16_384), auto=True)
    textbook: bool = setting(
        False,
        "The classic network, with an untied output and no normalisation, gain or residual path.",
    )
    lookup_rows: int = setting(
        0, "N-grams that get a vector; 0 for none.", between(0, 50_000_000), auto=True
    )
    lookup_order: int = setting(3, "Tokens in the longest such n-gram.", between(1, 12), auto=True)
    lookup_width: int = setting(
        0, "Numbers in a row; 0 for twice --embedding.", between(0, 32_768), auto=True
    )
    direct_path: str = setting(
        "off",
        "on adds a matrix from input to output.",
        one_of("on", "off"),
        auto=True,
        metavar="on|off",
    )


@dataclass(frozen=True, kw_only=True)
class Regularising(Group):
    """Regularisation"""

    dropout: float = setting(0.0, "Dropout on each layer's output.", PROBABILITY, auto=True)
    input_dropout: float = setting(0.0, "Dropout on the input features.", PROBABILITY, auto=True)
    embedding_dropout: float = setting(0.0, "Dropout on whole tokens.", PROBABILITY, auto=True)
    weight_dropout: float = setting(0.0, "Dropout on recurrent weights.", PROBABILITY, auto=True)
    lookup_dropout: float = setting(0.0, "Dropout on whole lookup rows.", PROBABILITY, auto=True)
    lookup_forgetting: float = setting(
        0.0,
        "The share of each lookup row that is forgotten between epochs.",
        between(0, 1),
        auto=True,
    )
    weight_decay: float = setting(0.0, "Weight decay of the layers.", NOT_NEGATIVE, auto=True)
    embedding_decay: float = setting(
        0.0, "Weight decay of the embeddings.", NOT_NEGATIVE, auto=True
    )


@dataclass(frozen=True, kw_only=True)
class Optimizing(Group):
    """Training"""

    time: str = setting(
        "", "Finish within this time, such as 90s, 5m or 2h.", DURATION, metavar="TIME"
    )
    max_size: str = setting(
        "", "Keep the model's file within this size, such as 1MB.", SIZE, metavar="SIZE"
    )
    with_ngram: bool = setting(False, "Also estimate an n-gram model, and mix the two.")
    epochs: float = setting(1.0, "Passes over the training data.", NOT_HUGE, auto=True)
    batch_size: int = setting(32, "Sequences in a batch.", between(1, 65_536), auto=True)
    batch_growth: int = setting(
        1,
        "As training goes on, a batch grows to so many times that size.",
        between(1, 64),
        auto=True,
    )
    bptt: int = setting(32, "Most steps that a gradient goes back.", between(1, 65_536), auto=True)
    optimizer: str = setting("muon", "muon, adamw or sgd.", one_of("muon", "adamw", "sgd"))
    lr: float = setting(0.02, "Peak learning rate.", NOT_HUGE, auto=True)
    embedding_pace: float = setting(1.0, "Multiplies --lr for the embedding.", NOT_HUGE, auto=True)
    spelling_pace: float = setting(
        0.0,
        "Multiplies --lr for the updates that tokens with similar spellings share.",
        between(0, 100),
        auto=True,
    )
    lookup_pace: float = setting(1.0, "Multiplies --lr for the lookup rows.", NOT_HUGE, auto=True)
    mark_weight: float = setting(
        0.0,
        "Extra weight in the loss for punctuation and for the end of a text.",
        between(0, 100),
        auto=True,
    )
    schedule: str = setting(
        "linear",
        "How the learning rate falls: linear (to zero) or halving (nine times, after 30%).",
        one_of("linear", "halving"),
    )
    clip: float = setting(1.0, "Largest norm of the mean gradient.", POSITIVE, auto=True)
    softmax: str = setting(
        "exact",
        "exact or sampled, for training only.",
        one_of("exact", "sampled"),
        auto=True,
    )
    backprop: str = setting(
        "whole",
        "whole, or per-step: a backward pass from each step, for the same gradient, slowly.",
        one_of("whole", "per-step"),
    )
    candidates: int = setting(384, "Words that a sampled softmax draws.", POSITIVE, auto=True)
    embedding_start: str = setting(
        "random",
        "random, or counts: tokens with similar neighbours start alike.",
        one_of("random", "counts"),
        auto=True,
    )


@dataclass(frozen=True, kw_only=True)
class Running(Group):
    """Machine"""

    threads: int = setting(
        1, "CPU threads, in all processes together.", between(1, 1024), auto=True
    )
    device: str = setting(
        "auto",
        "cpu, cuda, cuda:N or mps. auto prefers CUDA to the CPU.",
        matching(r"auto|cpu|mps|cuda(:\d+)?", "auto, cpu, cuda or mps"),
    )

    def on_all_cores(self) -> Self:
        """Unless `threads` is already set."""
        return self.choose("one for each core that rnnlm may use", threads=default_threads())


@dataclass(frozen=True, kw_only=True)
class Operating(Group):
    """How the run is carried out"""

    workers: int = setting(1, "Processes that share each batch.", between(1, 256), auto=True)
    precision: str = setting(
        "auto",
        "auto trains in 16 bits if the hardware can; fp32 does not. Scores always use fp32.",
        one_of("auto", "fp32"),
    )
    tensorboard: bool = setting(False, "Also log to the run's tensorboard folder.")
    checkpoint_every: str = setting("60s", "Time between checkpoints.", DURATION, metavar="TIME")


@dataclass(frozen=True, kw_only=True)
class Settings(
    Running, Operating, Regularising, Optimizing, Shape, Tokenizing, Conditioning, Masking, Reading
):
    """All the settings of a run."""

    def configured(self, path: Path | None) -> Self:
        """With the settings of that file, where no flag outranks them."""
        saved = read_config(path) if path else {}
        return self.choose(CONFIGURED, **{n: v for n, v in saved.items() if n not in self.reasons})

    @property
    def choices(self) -> list[tuple[str, Any, str]]:
        """What the user gave, and the few choices that a person may want to change."""
        return [
            (name, " ".join(value) if type(value) is tuple else value, self.reasons[name])
            for name, value in self.values().items()
            if self.is_given(name) or (name in _SHOWN and name in self.reasons)
        ]

    def as_toml(self, names: Iterable[str]) -> str:
        """A flat table that `read_config` accepts. JSON's scalars are TOML's too."""
        lines = []
        for name in names:
            line = f"{name} = {json.dumps(getattr(self, name), ensure_ascii=False)}"
            if not self.is_open(name):
                line += f"  # {self.reasons[name]}"
            lines.append(line + "\n")
        return "".join(lines)


_SHOWN = (
    "tokenizer",
    "sequence",
    "max_size",
    "hidden",
    "lookup_rows",
    "dropout",
    "epochs",
    "lr",
    "workers",
)
# These say how a run is carried out, not what it computes: they may change on --resume.
OPERATIONAL = (*Running.fields(), *Operating.fields())
# Those that bear on series and images too.
SIGNAL_SETTINGS = (
    "cell", "hidden", "layers", "dropout", "weight_decay", "epochs", "batch_size", "lr", "seed",
    "threads", "device",
)  # fmt: skip


def read_config(path: Path) -> dict[str, Any]:
    try:
        return Settings.checked(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"In the config {path}: {error}") from error
