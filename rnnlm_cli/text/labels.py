"""Texts that have a category, such as an author or a verse form."""

from collections.abc import Collection
from typing import NamedTuple, Self

from rnnlm_cli.errors import InputError

MAX_LABELS = 10_000
_LISTED = 50


class Labelled(str):
    """A text that carries its label with it."""

    __slots__ = ("label",)
    label: str

    def __new__(cls, text: str, label: str) -> Self:
        made = super().__new__(cls, text)
        made.label = label
        return made


def like(source: str, text: str) -> str:
    """`text`, with any label that `source` has."""
    return Labelled(text, source.label) if isinstance(source, Labelled) else text


class LabelField(NamedTuple):
    """Where a reader finds labels."""

    path: str
    remedy: str  # if it finds none
    skips: bool  # whether a record without one is left out, and not an error
    overruled: bool = False  # by a chosen label: the field is then only known not to be the text

    @classmethod
    def to_train(cls, path: str) -> Self | None:
        return cls(path, "--label needs a field of JSON, CSV or Parquet.", True) if path else None


def listed(labels: Collection[str]) -> str:
    more = f" and {len(labels) - _LISTED:,} more" * (len(labels) > _LISTED)
    return ", ".join(repr(label[:60]) for label in list(labels)[:_LISTED]) + more


def require_few_labels(labels: Collection[str]) -> None:
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"There are more than {MAX_LABELS:,} different labels. Give --label a field that holds "
            "a category, not an id or a text."
        )
