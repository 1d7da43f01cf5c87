"""A run's run.json, as a typed record."""

import dataclasses
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

FORMAT_VERSION = 4
PACKED_FILE = "model.rnnlm"  # the whole model of a finished recurrent run
METRICS_FILE = "metrics.jsonl"

# What each kind of run must have recorded once it has begun to train.
_NEEDED = {
    "recurrent": ("fingerprints", "validation"),
    "series": ("features_and_outputs",),
    "images": ("features_and_outputs", "classes", "style", "output"),
}


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a finished language-model run reports."""

    run: str
    valid_perplexity: float | None  # None if no text could be held out
    valid_tokens: int  # that the perplexity covers
    valid_is_whole: bool  # false where time allowed only a part of the validation text
    tokens_trained: int
    epochs: float
    seconds: float
    parameters: int
    vocab_size: int
    tokenizer: str
    sequence: str
    trained_share: float | None = None  # of the validation sequences
    trigram_perplexity: float | None = None  # on the same validation tokens, where that was cheap
    saved_bytes: int | None = None  # of a recurrent run's model.rnnlm, or else of the weights
    # With an n-gram part, `valid_perplexity` is the mixture's.
    mix_weight: float | None = None
    recurrent_perplexity: float | None = None
    ngram_perplexity: float | None = None
    # With --init-from: the perplexity on the same tokens before training, and the new vocabulary.
    start_perplexity: float | None = None
    added_tokens: int = 0
    added_examples: Sequence[str] = ()
    labels: Sequence[str] = ()
    # Private strings that the model gives away, and where the first few are in the text.
    recited: int = 0
    recited_places: Sequence[str] = ()

    def __post_init__(self) -> None:
        # JSON brings these back as lists.
        for name in ("added_examples", "labels", "recited_places"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @cached_property
    def _folder(self) -> Path:
        return Path(self.run).absolute()

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """A row for each validation."""
        path = self._folder / METRICS_FILE
        return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []

    def __fspath__(self) -> str:
        """So a summary can stand wherever a run folder can."""
        return str(self._folder)

    def __repr__(self) -> str:
        perplexity = f"{self.valid_perplexity:,.2f}" if self.valid_perplexity else "unknown"
        private = f" It recites {self.recited:,} private strings." if self.recited else ""
        return (
            f"<Summary of {self.run}: validation perplexity {perplexity}, "
            f"after {self.epochs:.1f} epochs in {self.seconds:,.0f} seconds.{private}>"
        )


@dataclass(frozen=True)
class Validation:
    """How much validation a run can afford."""

    checks: int
    check_tokens: int
    final_tokens: int


@dataclass(frozen=True, kw_only=True)
class Record:
    format_version: int = FORMAT_VERSION
    kind: str  # recurrent, ngram, series or images
    created: float
    state: str = "preparing"  # then training, then finished
    paths: dict[str, list[str]]  # the corpus; and any valid, test and init_from
    given: dict[str, Any] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of each part, and of the labels
    split: dict[str, Any] = field(default_factory=dict)  # the fields of a `Split`
    hashes_format: int = 2  # of trained.hashes
    trained_share: float | None = None  # of the validation sequences
    lacks_parent_hashes: bool = False  # the run in `init_from` could not pass on all of its own
    lacks_parent_record: bool = False  # it is not known what that run was trained on
    parent_recited: int = 0  # private strings of another text, which that run gives away
    outside_tokens: bool = False  # the tokenizer came from another tool, here or in a parent
    added_tokens: int = 0  # to the parent's vocabulary
    added_examples: Sequence[str] = ()
    continues: bool = False  # on its parent's own text
    earlier_tokens: int = 0  # of that text, which its parents were trained on
    checksums: dict[str, int] = field(default_factory=dict)  # of the files that no longer change
    preparation_seconds: float = 0.0
    parameters: int = 0
    cell_mark: float = 0.0  # as in the model file
    validation: Validation | None = None
    order: int = 0  # of an n-gram model, or of the n-gram part of a recurrent run
    ngram_weight: float = 0.0  # of that part
    summary: Summary | None = None
    # Series and images. Their `results` are saved under the key "summary".
    features_and_outputs: Sequence[int] = ()
    classes: Sequence[str] = ()
    style: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    results: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if a part is missing or was changed."""
        checked = saved["format_version"] > 1 or "checksum" in saved
        if checked and saved.pop("checksum") != _checksum(saved):
            raise ValueError
        state, kind = saved["state"], saved["kind"]
        needed = {"summary"} if state == "finished" else set()
        if state != "preparing":
            needed.update(_NEEDED.get(kind, ()))
        if not (needed <= saved.keys() and saved["paths"]["corpus"]):
            raise ValueError
        if "validation" in saved:
            saved["validation"] = Validation(**saved["validation"])
        if "summary" in saved and saved["kind"] in ("series", "images"):
            saved["results"] = saved.pop("summary")
        elif "summary" in saved:
            saved["summary"] = Summary(**saved["summary"])
        known = {field.name for field in dataclasses.fields(cls)}
        return cls(**{key: value for key, value in saved.items() if key in known})

    def as_dict(self) -> dict[str, Any]:
        facts = dataclasses.asdict(self).items()
        saved = {"summary" if key == "results" else key: value for key, value in facts if value}
        if self.trained_share == 0:
            saved["trained_share"] = 0.0
        saved.setdefault("given", {})
        return saved | {"checksum": _checksum(saved)}


def _checksum(saved: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(saved, sort_keys=True).encode())
