"""A small transformer in plain PyTorch, trained for a fixed time on given token ids.

    python -m benchmarks.transformer IDS.npz --seconds 60 --width 96 --layers 2

The file holds `train`, `valid` and `vocab_size`. For each of `--sizes`, it packs the weights in so
many bytes as rnnlm does, and prints the validation loss in nats a token.

It has today's usual parts: rotary positions, normalised queries and keys, and squared ReLU. It
also gets rnnlm's general aids: Muon, a tied embedding, a unigram start, linear decay and a sampled
softmax. docs/performance.md lists the differences that remain.
"""

import argparse
import json
import time

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.network.loss import Candidates, candidate_chances
from rnnlm_cli.network.modules import to_arrays
from rnnlm_cli.network.packing import write_rounded
from rnnlm_cli.storage.integers import IntegerWriter
from rnnlm_cli.system import tune_process, usable_cores
from rnnlm_cli.training.fit.loop import lr_factor
from rnnlm_cli.training.fit.optimizer import Memory, first_memory, muon
from rnnlm_cli.training.ngram_counts import shares_of_uses
from rnnlm_cli.training.packing import COARSEST, Importance, Rounder, least_for_which

HEAD = 32  # features
CANDIDATES = 640
MEASURED_BATCHES = 12  # to see which weights matter
FINISH_FROM = 0.85  # from this progress on, four times as many candidates are drawn


def norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:])


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        self.dropout = nn.Dropout(dropout)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        """`[batch, time, width]`; `turns` holds each position's rotations, as complex numbers."""
        qk, v = self.qkv(norm(x)).unflatten(-1, (3, -1, HEAD)).split([2, 1], dim=2)
        qk = torch.view_as_complex(norm(qk).unflatten(-1, (-1, 2))) * turns[:, None, None]
        q, k = torch.view_as_real(qk).flatten(-2).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(
            q, k, v.squeeze(2).transpose(1, 2), is_causal=True
        )
        x = x + self.dropout(self.mix(y.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(self.up(norm(x)).relu().square()))


class Transformer(nn.Module):
    def __init__(self, counts: np.ndarray, options: argparse.Namespace) -> None:
        super().__init__()
        width = options.width
        self.embedding = nn.Parameter(0.05 * torch.randn(len(counts), width))
        self.bias = nn.Parameter(torch.tensor(np.log((counts + 0.1) / counts.sum())).float())
        self.gain = nn.Parameter(torch.ones(width))
        self.blocks = nn.ModuleList(Block(width, options.dropout) for _ in range(options.layers))
        self.dropout = nn.Dropout(options.dropout)
        angles = torch.outer(
            torch.arange(options.context), 1000 ** -torch.linspace(0, 1, HEAD // 2)
        )
        self.turns = torch.polar(torch.ones_like(angles), angles)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.dropout(norm(functional.embedding(ids, self.embedding)))
        for block in self.blocks:
            x = block(x, self.turns[: ids.shape[1]])
        return norm(x) * self.gain

    def exact_loss(self, h: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(h, self.embedding, self.bias), targets)

    def sampled_loss(self, h: Tensor, targets: Tensor, drawn: Tensor, log_q: Tensor) -> Tensor:
        """The target against the drawn tokens, each corrected for its chance q to be drawn."""
        bias = self.bias - log_q
        ids = torch.cat([targets, drawn])
        own, rivals = functional.embedding(ids, self.embedding).split([len(targets), len(drawn)])
        target = (h * own).sum(1) + bias[targets]
        others = torch.addmm(bias[drawn], h, rivals.T).masked_fill_(
            targets[:, None] == drawn, -1e30
        )
        return -torch.cat([target[:, None], others], 1).log_softmax(1)[:, 0].mean()


def train(ids: Tensor, vocab_size: int, options: argparse.Namespace) -> tuple[Transformer, int]:
    """Until the process is `options.seconds` old. Returns the network and the tokens trained."""
    counts = np.bincount(ids, minlength=vocab_size)
    random = np.random.default_rng(0)
    network = Transformer(counts, options)
    context = options.context
    matrices: dict[Tensor, Memory] = {
        weight: first_memory(muon, weight) for weight in network.blocks.parameters()
    }
    groups = [{"params": [network.embedding], "weight_decay": options.decay}]
    groups += [{"params": [network.bias, network.gain], "weight_decay": 0.0}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    usual = Candidates(candidate_chances(counts, CANDIDATES, []), seed=0)
    final = Candidates(candidate_chances(counts, 4 * CANDIDATES, []), seed=0)
    began = time.time()
    end = psutil.Process().create_time() + options.seconds
    rows = options.tokens // context
    step = 0
    batches: list[Tensor] = []
    while True:
        now = time.time()
        if now >= end:
            break
        progress = (now - began) / (end - began)
        if not batches:  # a new epoch, cut at other places
            windows = ids[random.integers(context) :].unfold(0, context + 1, context)
            batches = list(torch.randperm(len(windows)).split(rows))[:-1]
        step += 1
        batch = windows[batches.pop()]
        h = network(batch[:, :-1]).flatten(0, 1)
        targets = batch[:, 1:].flatten()
        if vocab_size > 2 * CANDIDATES:
            words = final if progress > FINISH_FROM else usual
            drawn, chances = torch.from_numpy(words.draw(step)), torch.from_numpy(words.chances)
            network.sampled_loss(h, targets, drawn, chances.log()).backward()
        else:
            network.exact_loss(h, targets).backward()
        factor = lr_factor("linear", step, progress)
        for group in adam.param_groups:
            group["lr"] = options.adam_lr * factor
        adam.step()
        with torch.no_grad():
            for weight, memory in matrices.items():
                weight.mul_(1 - options.lr * factor * options.decay)
                if weight.grad is not None and weight.grad.any():
                    muon(weight, weight.grad, memory, step, options.lr * factor)
        network.zero_grad()
    return network, step * rows * context


@torch.no_grad()
def loss_nats(network: Transformer, ids: Tensor, context: int) -> float:
    """Exact, of every token after the first. Each sees at least half of the context, if it can."""
    total = 0.0
    done = 1
    while done < len(ids):
        stop = min(len(ids), done + context // 2)
        h = network(ids[None, max(0, stop - 1 - context) : stop - 1])[0, done - stop :]
        total += (stop - done) * network.exact_loss(h, ids[done:stop]).item()
        done = stop
    return total / (len(ids) - 1)


def measure_importance(network: Transformer, ids: Tensor, context: int) -> Importance:
    """As `measure_importance` does."""
    windows = ids.unfold(0, context + 1, context)
    squares = {name: torch.zeros(()) for name, _ in network.named_parameters()}
    loss = tokens = 0
    for _ in range(MEASURED_BATCHES):
        batch = windows[torch.randint(len(windows), (1024 // context,))]
        targets = batch[:, 1:].flatten()
        total = len(targets) * network.exact_loss(network(batch[:, :-1]).flatten(0, 1), targets)
        total.backward()
        loss, tokens = loss + total.item(), tokens + len(targets)
        for name, weight in network.named_parameters():
            squares[name] = squares[name] + torch.atleast_2d(weight.grad).square().mean(1)
        network.zero_grad()
    by_row = {name: summed.double().numpy() / tokens for name, summed in squares.items()}
    uses = shares_of_uses(np.bincount(ids, minlength=len(network.embedding)))
    by_row["embedding"] = by_row["embedding"].sum() * uses
    return Importance(by_row, loss / tokens)


def packed_in(rounder: Rounder, most_bytes: int) -> tuple[dict[str, Tensor], int]:
    """The rounded weights, each as a table of rows, and their size."""

    def size_at(coarseness: float) -> int:
        writer = IntegerWriter()
        for rounded in rounder.rounded(coarseness).rounded.values():
            write_rounded(writer, rounded)
        return len(writer.finish())

    finest = rounder.harmless_coarseness()
    coarseness = least_for_which(lambda value: size_at(value) <= most_bytes, finest, COARSEST)
    tables = rounder.rounded(coarseness).rounded
    return {name: torch.tensor(tables[name].values) for name in tables}, size_at(coarseness)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.transformer")
    parser.add_argument("ids")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000_000])
    usual = {"seconds": 60.0, "width": 96, "layers": 2, "context": 64, "tokens": 1024}
    usual |= {"lr": 0.015, "adam-lr": 0.01, "decay": 0.05, "dropout": 0.0}
    for name, value in (usual | {"threads": usable_cores()}).items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    options = parser.parse_args()
    tune_process()
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    data = np.load(options.ids)
    ids, valid = torch.from_numpy(data["train"]), torch.from_numpy(data["valid"])
    network, tokens = train(ids, int(data["vocab_size"]), options)
    importance = measure_importance(network.eval(), ids, options.context)
    trained = {name: array.copy() for name, array in to_arrays(network.state_dict()).items()}
    rounder = Rounder(trained, importance)
    for most_bytes in options.sizes:
        tables, size = packed_in(rounder, most_bytes)
        network.load_state_dict({name: tables[name].view(trained[name].shape) for name in tables})
        loss = loss_nats(network, valid, options.context)
        print(json.dumps({"loss_nats": loss, "tokens_trained": tokens, "saved_bytes": size}))


if __name__ == "__main__":
    main()
