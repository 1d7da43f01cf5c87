"""Texts that have a category, such as an author or a verse form."""

from collections.abc import Collection
from typing import NamedTuple, Self

from rnnlm_cli.errors import InputError

MAX_LABELS = 10_000
_MOST_LISTED = 50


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
    remedy: str  # the advice to give if it finds none
    skips_unlabelled: bool  # whether a record without a label is left out, or is an error
    # The user chose one label for all texts. The field is then not read, nor taken for the text.
    overruled: bool = False

    @classmethod
    def to_train(cls, path: str) -> Self | None:
        if not path:
            return None
        return cls(path, "--label needs a field of JSON, CSV or Parquet.", skips_unlabelled=True)


def listed(labels: Collection[str]) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(repr(label[:60]) for label in list(labels)[:_MOST_LISTED])
    if len(labels) > _MOST_LISTED:
        return f"{shown} and {len(labels) - _MOST_LISTED:,} more"
    return shown


def require_few_labels(labels: Collection[str]) -> None:
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"There are more than {MAX_LABELS:,} different labels. Give --label a field that holds "
            "a category, not an id or a text."
        )
