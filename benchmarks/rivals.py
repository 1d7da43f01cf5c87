"""rnnlm beside a 5-gram and a small transformer, in the same time and in files of the same size."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.bench import FP32, Bench, Table, Timed, as_size, run_module, validation
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.model_file import file_bytes
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.ngram_part import pruned_to_fit

# The transformer's flags for each budget, in minutes. See docs/performance.md for their tuning.
_TRANSFORMERS = {
    1: "--width 96 --layers 1 --lr 0.03 --adam-lr 0.015 --decay 0.1",
    5: "--width 96 --layers 3 --lr 0.02 --adam-lr 0.01 --decay 0.03 --context 128",
}
_COLOURS = {"rnnlm": "#0072b2", "Transformer": "#d55e00", "Pruned 5-gram": "#777777"}


class Result(NamedTuple):
    bits_per_character: float
    size_bytes: int

    def __str__(self) -> str:
        return f"{self.bits_per_character:.3f} ({as_size(self.size_bytes)})"


# For a kind of model and its minutes of training, a result for each limit of the size.
Results = dict[tuple[str, int], list[Result]]


class _Tokens:
    """The texts in the tokens of one of our runs, for the rivals."""

    def __init__(self, run: Timed, scored: Timed, training: Path, valid: Path) -> None:
        description = SavedModel(Path(run["run"])).description
        self.tokenizer = description.tokenizer
        self.size_bytes = len(file_bytes(description, b""))  # which the rivals' files need too
        self.bits_per_nat = scored["bits_per_character"] / math.log(scored["perplexity"])
        self.training, self.valid = self._encoded(training), self._encoded(valid)

    def _encoded(self, path: Path) -> Encoded:
        blocks = read_texts([path], Reading(), Mode("stream"))
        return Encoded.joined([self.tokenizer.encode(block) for block in blocks])

    def result(self, loss_nats: float, size_bytes: int) -> Result:
        return Result(loss_nats * self.bits_per_nat, size_bytes + self.size_bytes)


def on_novels(bench: Bench) -> Table:
    texts = bench.corpus("novels/train.txt.gz"), bench.corpus("novels/valid.txt")
    limits = [500_000, 1_000_000, 4_000_000]
    results = _compare(bench, *texts, limits)
    if not bench.quick:
        _plot(results, bench.docs / "images" / "sizes.png")
    return _table(results, limits)


def _compare(bench: Bench, training: Path, valid: Path, limits: list[int]) -> Results:
    flags = (training, "--valid", valid, "--sequence", "stream", "--tokenizer", "bpe", *FP32)
    results: Results = {}
    tokens: dict[int, _Tokens] = {}  # a smaller file has fewer subwords
    for minutes, shape in _TRANSFORMERS.items():
        results["rnnlm", minutes] = []
        for limit in limits:
            budget = ("--time", f"{minutes}m", "--max-size", f"{limit}B")
            run = bench.train(f"rivals-{minutes}-{limit}", *flags, *budget)
            scored = validation(run)
            results["rnnlm", minutes] += [Result(scored["bits_per_character"], run["saved_bytes"])]
            if limit not in tokens:
                tokens[limit] = _Tokens(run, scored, training, valid)

        # The transformer tries our smallest and our largest vocabulary, and keeps the better one.
        choices = {len(tokens[limit].tokenizer): tokens[limit] for limit in (limits[0], limits[-1])}
        tried = [_transformer(bench, choice, minutes, shape, limits) for choice in choices.values()]
        results["Transformer", minutes] = [min(found) for found in zip(*tried, strict=True)]
        if bench.quick:
            break
    results["Pruned 5-gram", 0] = [_five_gram(tokens[limit], limit) for limit in limits]
    return results


def _transformer(
    bench: Bench, tokens: _Tokens, minutes: int, shape: str, limits: list[int]
) -> list[Result]:
    ids = bench.folder / "ids.npz"
    valid = np.append(tokens.tokenizer.eos, tokens.valid.ids)
    np.savez(ids, train=tokens.training.ids, valid=valid, vocab_size=len(tokens.tokenizer))
    sizes = [limit - tokens.size_bytes for limit in limits]
    flags = ("--seconds", 60 * minutes, *shape.split(), "--sizes", *sizes)
    run = run_module("benchmarks.transformer", ids, *flags)
    return [tokens.result(row["loss_nats"], row["saved_bytes"]) for row in run.rows]


def _five_gram(tokens: _Tokens, limit: int) -> Result:
    part, _ = pruned_to_fit(tokens.training.ids, tokens.tokenizer, 5, limit - tokens.size_bytes)
    log_probs = NgramModel(part.table(), tokens.tokenizer, "stream").text_scorer()(tokens.valid)
    return tokens.result(-float(log_probs.mean()), len(part.packed))


def _name(kind: str, minutes: int) -> str:
    return f"{kind}, {minutes} min" if minutes else kind


def _table(results: Results, limits: list[int]) -> Table:
    table: Table = [("Novels", *(f"At most {as_size(limit)}" for limit in limits))]
    return table + [(_name(*model), *map(str, found)) for model, found in results.items()]


def _plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for (kind, minutes), found in sorted(results.items(), key=lambda item: -item[1][0][0]):
        bits, sizes = zip(*found, strict=True)
        style = "o--" if minutes == 1 else "o-"
        axes.plot(np.divide(sizes, 1e6), bits, style, c=_COLOURS[kind], label=_name(kind, minutes))
    axes.set(xscale="log", xlabel="file size, MB", ylabel="bits a character (lower is better)")
    axes.set_title("27 MB of English novels, on two cores")
    axes.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=110)
