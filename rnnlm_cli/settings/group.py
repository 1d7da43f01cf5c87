"""How settings are declared in groups, and how given values are checked."""

import dataclasses
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.checks import ANYTHING, Rule

Given = dict[str, Any]
Texts = tuple[str, ...]  # of a flag that can be repeated

LEARNT_TOKENIZERS = ("word", "char", "bpe")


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
    def __post_init__(self) -> None:
        self.checked(vars(self))

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Given:
        """Check the names, types and ranges of `values`, and leave out those that are None."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        given = {}
        for key, value in values.items():
            name = key.replace("-", "_").lower()
            if name not in fields:
                raise InputError(f"There is no setting '{key}'. {_hint(name, list(fields))}")
            if value is not None:
                given[name] = _checked_value(fields[name], value)
        return given

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """This group's settings, picked out of `values`."""
        own = {name: values[name] for name in cls.names() if name in values}
        return cls(**cls.checked(own))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]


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
