"""Settings on their way to being resolved: what the user gave outranks what is chosen."""

import dataclasses
from typing import Any, TypeVar

from rnnlm_cli.config import Given, Group, Settings, as_toml
from rnnlm_cli.events import Choice

T = TypeVar("T")
GIVEN = "as given"


class Plan:
    def __init__(self, given: Given) -> None:
        self.given = {name: value for name, value in given.items() if value != "auto"}
        self._values = dataclasses.asdict(Settings()) | self.given
        self._reasons = dict.fromkeys(self.given, GIVEN)

    def get(self, name: str) -> Any:
        return self._values[name]

    def choose(self, name: str, value: T, reason: str) -> T:
        """Take `value` unless the user gave one, and return whichever holds.

        A choice without a reason is not worth showing.
        """
        if name not in self.given:
            self._values[name] = value
            self._reasons[name] = reason
        return self._values[name]

    def settle(self, name: str, value: Any, reason: str) -> None:
        """Choose, and let no later choice overrule it."""
        self.given[name] = self.choose(name, value, reason)

    def fix(self, name: str, value: Any, reason: str) -> None:
        """Settle a setting as firmly as if the user had given it."""
        self.given[name] = self._values[name] = value
        self._reasons[name] = reason

    @property
    def settings(self) -> Settings:
        return Settings(**self._values)

    @property
    def choices(self) -> list[Choice]:
        return [
            Choice(name, value, self._reasons[name])
            for name, value in self._values.items()
            if self._reasons.get(name)
        ]

    def as_toml(self, *groups: type[Group], only: tuple[str, ...] = ()) -> str:
        names = [field.name for group in groups for field in dataclasses.fields(group)]
        return as_toml({name: self._values[name] for name in only or names}, self._reasons)
