"""The network over whole batches of text, in torch."""

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import PAD, Arrays, Floats, Ids
from rnnlm_cli.models.interface import State
from rnnlm_cli.network.loss import target_log_probs
from rnnlm_cli.network.modules import LanguageNetwork
from rnnlm_cli.network.runtime import choose_device, computing, full_precision
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.system import is_forked_copy
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


class BatchedNetwork:
    def __init__(self, network: LanguageNetwork, threads: int) -> None:
        self.network, self.threads = network, threads

    @classmethod
    def build(
        cls, settings: Settings, tokenizer: Tokenizer, weights: Arrays, running: Running
    ) -> "BatchedNetwork":
        with computing(running.threads), torch.random.fork_rng(devices=[]):
            network = LanguageNetwork(settings, len(tokenizer), tokenizer.never_predicted)
            network.load_to_score(weights)
            return cls(network.to(choose_device(running.device)).eval(), running.threads)

    @property
    def is_usable(self) -> bool:
        """A forked worker cannot reach its parent's GPU."""
        return not is_forked_copy() or self.network.device.type == "cpu"

    def tensor(self, array: Ids | Floats) -> Tensor:
        return torch.as_tensor(array, device=self.network.device)

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        log_probs, _, state = self.score_with_features(inputs, targets, state)
        return log_probs, state

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, Floats, State]:
        network = self.network
        real = targets != PAD
        with computing(self.threads), torch.no_grad(), full_precision(network.device):
            before = None if state is None else state.map(self.tensor)
            h, after = network(self.tensor(inputs), before)
            scored = target_log_probs(
                h.flatten(0, 1).index_select(0, self.tensor(np.flatnonzero(real))),
                network.output_weight,
                network.output_bias,
                self.tensor(targets[real]),
            )
        log_probs = np.zeros(targets.shape)
        log_probs[real] = scored.cpu().numpy()
        return log_probs, h.cpu().numpy(), after.map(lambda part: part.cpu().numpy())
