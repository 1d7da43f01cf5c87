"""Fit the gates that mix a model with its memory, and write models/recall/gates.json.

It trains a network and an n-gram model on each of several unlike texts, and lets them read held-out
text, of their own kind and of others. The texts of the manual's table are not among these.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.bench import FP32, ROOT, rnnlm
from benchmarks.corpora import split_corpus
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.recall.model import RememberingModel
from rnnlm_cli.models.texts import opening
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Reading

GATES = ROOT / "rnnlm_cli/models/recall/gates.json"
# A text to train on, the seconds for that, and the texts whose held-out parts its models read.
CASES = {
    "speech": (25, "speech alice calls manual"),
    "source": (15, "source tests"),
    "botchan": (10, "botchan"),
    "poems": (12, "poems botchan"),
    "calls": (12, "calls"),
    "alice": (8, "alice"),
    "molecules": (10, "molecules"),
    "log": (6, "log"),
}
TOKENS = 30_000  # that are read of each
UNITS, STEPS, BATCH = 40, 1200, 1024
_SCALE = 300  # the weights are saved as whole multiples of 1 / this


class Examples(NamedTuple):
    """A row for each token."""

    inputs: Tensor
    is_present: Tensor
    probabilities: Tensor  # that the model and then each part gave to the token


def examples_of(run: Path, text: Path, tokens: int) -> Examples:
    model = RememberingModel(load_model(run, Using()))
    memory, rows = model.memory, []
    for ids, scored in model.plain_scores(opening(model, [text], Reading(), tokens)):
        for some, find_evidence, after in model.blocks(memory, ids, scored):
            evidence = find_evidence()
            probs = np.column_stack([np.exp(scored[some, 0]), evidence.probabilities(ids[some])])
            rows.append((evidence.gate_inputs, evidence.is_present, probs.astype(np.float32)))
            memory = after
    return Examples(*(torch.from_numpy(np.concatenate(each)) for each in zip(*rows, strict=True)))


def mean_loss(gate: nn.Module, inputs: Tensor, is_present: Tensor, probabilities: Tensor) -> Tensor:
    logits = nn.functional.pad(gate(inputs).masked_fill(~is_present, -1e9), (1, 0))
    return -((logits.softmax(1) * probabilities).sum(1) + 1e-30).log().mean()


def fitted(texts: list[Examples]) -> nn.Sequential:
    """Each text counts by the square root of its length."""
    torch.manual_seed(0)
    inputs, is_present, probabilities = map(torch.cat, zip(*texts, strict=True))
    chances = torch.cat([torch.ones(len(each.inputs)) / len(each.inputs) ** 0.5 for each in texts])
    mean, spread = inputs.mean(0), inputs.std(0) + 0.05
    first, last = nn.Linear(len(mean), UNITS), nn.Linear(UNITS, is_present.shape[1])
    gate = nn.Sequential(first, nn.Tanh(), last)
    nn.init.constant_(last.bias, -4)
    optimizer = torch.optim.AdamW(gate.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, STEPS)
    for batch in torch.multinomial(chances, STEPS * BATCH, replacement=True).split(BATCH):
        standard = (inputs[batch] - mean) / spread
        mean_loss(gate, standard, is_present[batch], probabilities[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():  # so that it takes the inputs as they are
        first.weight /= spread
        first.bias -= first.weight @ mean
    return gate


def as_saved(gate: nn.Sequential) -> list[list[list[int]]]:
    layers = [torch.cat([each.weight.T, each.bias[None]]) for each in gate[::2]]
    return [(_SCALE * layer).round().int().tolist() for layer in layers]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recall_gate", description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="see corpora.py")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs for the next time")
    options = parser.parse_args(arguments)
    examples: dict[str, list[Examples]] = {"network": [], "counts": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for name, (seconds, read) in CASES.items():
            training, valid = split_corpus(name, options.corpora, folder, held_out=0.25)
            runs = {kind: folder / f"{name}-{kind}" for kind in examples}
            if not runs["counts"].exists():
                text = training, "--valid", valid
                rnnlm("train", *text, "--time", f"{seconds}s", *FP32, "--out", runs["network"])
                rnnlm("ngram", *text, "--tokenizer", runs["network"], "--out", runs["counts"])
            for other in read.split():
                _, held_out = split_corpus(other, options.corpora, folder, held_out=0.25)
                for kind, run in runs.items():
                    examples[kind].append(examples_of(run, held_out, TOKENS))
    gates = {kind: as_saved(fitted(texts)) for kind, texts in examples.items()}
    GATES.write_text(json.dumps({"scale": _SCALE} | gates, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
