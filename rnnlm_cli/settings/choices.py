"""Settings on their way to being resolved: what the user gave outranks what is chosen."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, TypeVar

from rnnlm_cli.events import Choice
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import Settings

T = TypeVar("T")
GIVEN = "as given"
_SHOWN = ("tokenizer", "sequence", "max_size", "hidden", "lookup_rows", "dropout", "epochs", "lr")


class Plan:
    def __init__(self, given: Given) -> None:
        defaults = dataclasses.asdict(Settings())
        # "auto" leaves a choice open only where it is the default. Elsewhere it may name a column.
        open_choices = [name for name in given if given[name] == defaults.get(name) == "auto"]
        self.given = {name: value for name, value in given.items() if name not in open_choices}
        self._values = defaults | self.given
        self.reasons = dict.fromkeys(self.given, GIVEN)
        self._shown: dict[str, Choice] = {}

    def get(self, name: str) -> Any:
        return self._values[name]

    def choose(self, name: str, value: T, reason: str) -> T:
        """Take `value` unless the user gave one, and return whichever holds."""
        if name not in self.given:
            self._values[name] = value
            self.reasons[name] = reason
        return self._values[name]

    def settle(self, name: str, value: Any, reason: str) -> None:
        """Choose, and let no later choice overrule it."""
        self.given[name] = self.choose(name, value, reason)

    def fix(self, name: str, value: Any, reason: str) -> None:
        """Settle a setting as firmly as if the user had given it."""
        self.given[name] = self._values[name] = value
        self.reasons[name] = reason

    def show(self, name: str, value: Any, reason: str) -> None:
        """What to tell the user, where the setting is only a limit and would mislead."""
        self._shown[name] = Choice(name, value, reason)

    @property
    def settings(self) -> Settings:
        return Settings(**self._values)

    @property
    def choices(self) -> list[Choice]:
        """What the user gave, and the few choices that a person may want to change."""
        choices = []
        for name, value in self._values.items():
            reason = self.reasons.get(name)
            if name in self._shown:
                choices.append(self._shown[name])
            elif reason == GIVEN or (reason and name in _SHOWN):
                choices.append(
                    Choice(name, " ".join(value) if type(value) is tuple else value, reason)
                )
        return choices

    def as_toml(self, names: Sequence[str]) -> str:
        """A flat table that `read_config` accepts. JSON's scalars are TOML's too."""
        lines = []
        for name in names:
            line = f"{name} = {json.dumps(self._values[name], ensure_ascii=False)}"
            if name in self.reasons:
                line += f"  # {self.reasons[name]}"
            lines.append(line + "\n")
        return "".join(lines)
