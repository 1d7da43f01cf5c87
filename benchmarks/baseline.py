"""A plain PyTorch LSTM with the settings of PyTorch's word-language-model example.

    python -m benchmarks.baseline PTB_FOLDER [BATCHES]

Prints a JSON row after each of six epochs; with BATCHES, times only that many and extrapolates.
"""

import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from rnnlm_cli.system.machine import usable_cores

WIDTH, LAYERS, DROPOUT = 200, 2, 0.2
EPOCHS, BATCH, EVAL_BATCH, STEPS, LR, CLIP = 6, 20, 10, 35, 20.0, 0.25


class Network(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding, self.output = nn.Embedding(words, WIDTH), nn.Linear(WIDTH, words)
        self.lstm = nn.LSTM(WIDTH, WIDTH, LAYERS, dropout=DROPOUT)
        self.dropout = nn.Dropout(DROPOUT)
        for weight in (self.embedding.weight, self.output.weight):
            nn.init.uniform_(weight, -0.1, 0.1)
        nn.init.zeros_(self.output.bias)

    def losses(self, columns: Tensor) -> Iterator[tuple[Tensor, int]]:
        """Each window's mean loss and its steps, with the state carried on."""
        state = None
        for first in range(0, len(columns) - 1, STEPS):
            window = columns[first : first + STEPS + 1]
            h, state = self.lstm(self.dropout(self.embedding(window[:-1])), state)
            state = tuple(part.detach() for part in state)
            logits = self.output(self.dropout(h)).flatten(0, 1)
            yield nn.functional.cross_entropy(logits, window[1:].flatten()), len(h)


def read(path: Path, vocabulary: dict[str, int], batch: int) -> Tensor:
    words = path.read_text().replace("\n", " <eos> ").split()
    ids = torch.tensor([vocabulary.setdefault(word, len(vocabulary)) for word in words])
    return ids[: len(ids) // batch * batch].view(batch, -1).T.contiguous()


def train(network: Network, columns: Tensor, lr: float) -> None:
    for loss, _ in network.train().losses(columns):
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), CLIP)
        for parameter in network.parameters():
            parameter.data.sub_(parameter.grad, alpha=lr)


@torch.no_grad()
def perplexity(network: Network, columns: Tensor) -> float:
    total = sum(loss.item() * steps for loss, steps in network.eval().losses(columns))
    return math.exp(total / (len(columns) - 1))


def main(folder: Path, batches: int | None) -> None:
    torch.manual_seed(1111)
    torch.set_num_threads(usable_cores())
    vocabulary: dict[str, int] = {}
    training = read(folder / "train.txt", vocabulary, BATCH)
    valid = read(folder / "valid.txt", vocabulary, EVAL_BATCH)
    network, lr, best = Network(len(vocabulary)), LR, math.inf
    began = time.perf_counter()
    if batches:
        train(network, training[: batches * STEPS + 1], lr)
        unrun = (time.perf_counter() - began) * (len(training) / (batches * STEPS) - 1)
        perplexity(network, valid)
        print(json.dumps({"seconds": EPOCHS * (time.perf_counter() - began + unrun)}))
        return
    for _ in range(EPOCHS):
        train(network, training, lr)
        found = perplexity(network, valid)
        lr, best = lr / 4 if found > best else lr, min(best, found)
        print(json.dumps({"seconds": time.perf_counter() - began, "valid": found}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None)
