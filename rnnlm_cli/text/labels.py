"""Texts that have a category, such as an author or a verse form."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import folded, normalise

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

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return str(self), self.label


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


@dataclass(frozen=True)
class Labels:
    """Those of a tokenizer or a model. A label's token takes the place of <bos>.

    Most models have none. Every method but `choose` works for them too.
    """

    path: str = ""  # of the field that holds the label in a record
    tokens: Mapping[str, int] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)  # of training sequences
    chosen: str | None = None  # the one that a model writes in and scores by

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def from_saved(cls, path: str, rows: Mapping[str, Sequence[int]]) -> Self:
        tokens = {label: token for label, (token, _) in rows.items()}
        return cls(path, tokens, {label: count for label, (_, count) in rows.items()})

    def as_saved(self) -> dict[str, object]:
        """Its keys in `tokenizer.json`."""
        rows = {label: [self.tokens[label], self.counts[label]] for label in self}
        return {"labels": rows, "label_field": self.path} if rows else {}

    def known(self, label: str) -> str:
        """The label as the model spells it. Letter case matters only where it tells two apart."""
        if label in self.tokens:
            return label
        alike = [known for known in self if folded(known) == folded(label)]
        if len(alike) != 1:
            raise InputError(f"The model has no label {label!r}. It has {listed(self.tokens)}.")
        return alike[0]

    def token(self, label: str) -> int:
        return self.tokens[self.known(label)]

    def choose(self, label: str, model_name: str) -> Self:
        if not self:
            raise InputError(
                f"{model_name} has no labels, so leave out --label. `train --label` learns them."
            )
        return replace(self, chosen=self.known(" ".join(normalise(label).split())))

    @property
    def lack_choice(self) -> bool:
        """Whether each text must bring a label of its own."""
        return bool(self) and not self.chosen

    @property
    def usual(self) -> str:
        """The chosen one, or else the commonest."""
        return self.chosen or max(self, key=self.counts.__getitem__, default="")

    def shared_with(self, other: "Labels") -> Self:
        """Only those that `other` has too, and its choice."""
        tokens = {label: token for label, token in self.tokens.items() if label in other.tokens}
        return replace(self, tokens=tokens, chosen=other.chosen)

    def first_input(self, own_label: str | None, unlabelled: int) -> int:
        """The token of a sequence's own label, or else that of the chosen one."""
        if not (self or self.chosen):
            return unlabelled
        label = own_label or self.chosen
        if not label:
            raise InputError(f"This model needs a label. {self._give_one}")
        return self.token(label)

    def field_to_read(self, always: bool = False) -> LabelField | None:
        """Where the records to score have their labels. A chosen label outranks them."""
        overruled = bool(self.chosen) and not always
        return LabelField(self.path, self._give_one, False, overruled) if self else None

    def column(self, text: str = "") -> dict[str, str | None]:
        """What a row of results adds, to say which label the text was scored with."""
        label = self.known(text.label) if isinstance(text, Labelled) else self.chosen
        return {"label": label} if self else {}

    @property
    def _give_one(self) -> str:
        return f"Give --label one of {listed(self.tokens)}."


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
