"""A torch module whose weights follow their description in `weights.py`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.network.weights import FROM_TORCH, UNIGRAM, FirstValues, Weight


class Network(nn.Module):
    def __init__(self, weights: list[Weight]) -> None:
        super().__init__()
        self.described = {weight.name: weight for weight in weights}

    def set_first_values(self, counts: Ids | None = None) -> None:
        """Make each described weight, except those that torch's own modules have drawn."""
        for weight in self.described.values():
            if weight.first_values == FROM_TORCH:
                continue
            owner_name, _, name = weight.name.rpartition(".")
            owner = self.get_submodule(owner_name)
            values = first_tensor(weight.shape, weight.first_values, counts)
            if weight.update:
                setattr(owner, name, nn.Parameter(values))
            else:
                owner.register_buffer(name, values.to(getattr(torch, weight.stored_as)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def saved_weights(self) -> Arrays:
        """As a model file stores them. On a CPU, some share the network's memory."""
        stored = {}
        for name, tensor in self.state_dict().items():
            stored[name] = tensor.to(getattr(torch, self.described[name].stored_as))
        return to_arrays(stored)

    def load_weights(self, weights: Arrays, whole: bool = True) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        try:
            self.load_state_dict(tensors, strict=whole)
        except RuntimeError as error:
            raise InputError("The saved weights do not fit the run's config.toml.") from error


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Views, on a CPU: save or copy them before the tensors change."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def first_tensor(shape: tuple[int, ...], values: FirstValues, counts: Ids | None = None) -> Tensor:
    """`counts` are those of each token in the training text."""
    if values.kind == "normal":
        return torch.empty(shape).normal_(std=values.size)
    if values.kind == "uniform":
        return torch.empty(shape).uniform_(-values.size, values.size)
    if values.kind == "constant":
        return torch.full(shape, values.size)
    if values.kind == "blocks":
        constants = torch.tensor(values.by_block, dtype=torch.float32)
        return constants.repeat_interleave(shape[0] // len(constants))
    if values == UNIGRAM and counts is not None:
        return torch.tensor(np.log((counts + 1) / counts.sum())).float()
    # numpy's zeros take no time or memory until they are used.
    return torch.from_numpy(np.zeros(shape, np.float32))
