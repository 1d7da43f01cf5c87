"""Training that keeps the weights rounded, so that they make up for each other's errors."""

import torch
from torch import Tensor

from rnnlm_cli.network.packing import PackedWeights, Rounded
from rnnlm_cli.training.fit.language_task import LanguageTask

_PULL = 0.3  # how much of its growth a weight gives back at each update


class _RoundedWeight:
    def __init__(self, weight: Tensor, rounded: Rounded) -> None:
        self._rows = weight.detach()
        self._steps = torch.from_numpy(rounded.steps).to(weight)
        self._remainder = torch.zeros_like(self._rows)
        self._first_total = float(abs(rounded.multiples).sum())

    def round(self) -> None:
        """An update is far smaller than a step, so what rounding takes off is saved for later."""
        exact = self._rows + self._remainder
        multiples = (exact / self._steps).round()
        torch.mul(multiples, self._steps, out=self._rows)
        total = float(multiples.abs().sum())
        if total > self._first_total:  # larger multiples would take more bytes
            exact *= (self._first_total / total) ** _PULL
        self._remainder = exact - self._rows


class RoundedTask(LanguageTask):
    def round_like(self, packed: PackedWeights) -> None:
        """Vectors lose little by rounding, and the lookup rows are too many to round each time."""
        self.packed_start = packed
        self.rounded_weights = {
            name: _RoundedWeight(weight, packed.rounded[name])
            for name, weight in self.network.named_parameters()
            if name != "lookup" and weight.dim() > 1
        }

    def _round(self) -> None:
        for weight in self.rounded_weights.values():
            weight.round()

    def before_step(self) -> None:
        super().before_step()
        self._round()

    def validate(self) -> float:
        self._round()
        return super().validate()
