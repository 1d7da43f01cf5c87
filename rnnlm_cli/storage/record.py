"""A run's run.json, as a typed record."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rnnlm_cli.config import Given

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a finished language-model run reports."""

    run: str
    valid_perplexity: float
    valid_tokens: int  # that the perplexity covers
    valid_is_whole: bool  # false where time allowed only a part of the validation text
    tokens_trained: int
    epochs: float
    seconds: float
    parameters: int
    vocab_size: int
    tokenizer: str
    sequence: str
    trigram_perplexity: float | None = None  # on the same validation tokens, where that was cheap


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
    paths: dict[str, list[str]]  # the corpus; and valid, test and init_from, if they were named
    given: Given = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of each part's text
    preparation_seconds: float = 0.0
    parameters: int = 0
    validation: Validation | None = None
    order: int = 0  # of an n-gram
    summary: Summary | None = None
    # Series and images. Their `results` are saved under the key "summary".
    features_and_outputs: Sequence[int] = ()
    classes: Sequence[str] = ()
    style: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    results: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        if "validation" in saved:
            saved["validation"] = Validation(**saved["validation"])
        if "summary" in saved and saved["kind"] in ("series", "images"):
            saved["results"] = saved.pop("summary")
        elif "summary" in saved:
            saved["summary"] = Summary(**saved["summary"])
        return cls(state=saved.pop("state"), **saved)

    def as_dict(self) -> dict[str, Any]:
        facts = dataclasses.asdict(self).items()
        return {"summary" if key == "results" else key: value for key, value in facts if value}
