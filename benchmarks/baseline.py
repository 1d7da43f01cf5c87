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

from rnnlm_cli.system import usable_cores

WIDTH = 200
LAYERS = 2
DROPOUT = 0.2
EPOCHS = 6
BATCH = 20
EVAL_BATCH = 10
STEPS = 35
LR = 20.0
CLIP = 0.25


class Network(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, WIDTH)
        self.output = nn.Linear(WIDTH, words)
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


def main() -> None:
    folder = Path(sys.argv[1])
    batches = int(sys.argv[2]) if len(sys.argv) > 2 else None
    torch.manual_seed(1111)
    torch.set_num_threads(usable_cores())
    vocabulary: dict[str, int] = {}
    training = read(folder / "train.txt", vocabulary, BATCH)
    valid = read(folder / "valid.txt", vocabulary, EVAL_BATCH)
    network = Network(len(vocabulary))
    began = time.perf_counter()
    if batches:
        timed = training[: batches * STEPS + 1]
        train(network, timed, LR)
        unrun = (time.perf_counter() - began) * (len(training) / len(timed) - 1)
        perplexity(network, valid)
        print(json.dumps({"seconds": EPOCHS * (time.perf_counter() - began + unrun)}))
        return
    lr = LR
    best = math.inf
    for _ in range(EPOCHS):
        train(network, training, lr)
        found = perplexity(network, valid)
        if found > best:
            lr /= 4
        best = min(best, found)
        print(json.dumps({"seconds": time.perf_counter() - began, "valid": found}), flush=True)


if __name__ == "__main__":
    main()
