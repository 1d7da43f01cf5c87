"""`rnnlm images`: a picture is a sequence of rows, and the last state names its class."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.signals.fitting import SignalNetwork, fit, for_this_machine
from rnnlm_cli.signals.image_files import Labelled
from rnnlm_cli.signals.pictures import Pixels, Style
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.loop import Task

MAX_CLASSES = 1000
_ROWS_TO_TRAIN = 3e6  # about half a minute on two cores
_PICTURES_AT_ONCE = 512


def as_sequence(pixels: Pixels) -> Floats:
    """`[batch, rows, columns]` shades to `[time, batch, features]`, about zero."""
    return pixels.transpose(1, 0, 2) / np.float32(127.5) - np.float32(0.5)


def probabilities(logits: Tensor, output: str) -> Tensor:
    """With 'sigmoid', Elman's y = σ(W h + b): each class on its own, not adding up to 1."""
    return logits.sigmoid() if output == "sigmoid" else logits.softmax(-1)


def summed_loss(logits: Tensor, classes: Tensor, output: str) -> Tensor:
    if output == "softmax":
        return functional.cross_entropy(logits, classes, reduction="sum")
    onehot = functional.one_hot(classes, logits.shape[1]).to(logits.dtype)
    return functional.binary_cross_entropy_with_logits(logits, onehot, reduction="sum")


@torch.no_grad()
def _logits(network: SignalNetwork, pixels: Pixels) -> Tensor:
    parts = np.array_split(pixels, 1 + len(pixels) // _PICTURES_AT_ONCE)
    return torch.cat([network(network.tensor(as_sequence(part)))[-1].cpu() for part in parts])


def _randomly_moved(pictures: Floats, shift: int, random: np.random.Generator) -> Floats:
    """Each of `[rows, pictures, columns]` moved by up to `shift` pixels. Its edges are repeated."""
    rows, count, columns = pictures.shape
    down, right = random.integers(-shift, shift, (2, count, 1), endpoint=True)
    from_rows = (np.arange(rows)[:, None, None] - down).clip(0, rows - 1)
    from_columns = (np.arange(columns) - right).clip(0, columns - 1)
    return pictures[from_rows, np.arange(count)[:, None], from_columns]


class ImageTask(Task):
    network: SignalNetwork

    def __init__(
        self, settings: Settings, pixels: Pixels, classes: Ids, valid: Ids, output: str, shift: int
    ) -> None:
        """Trains on all but the `valid` pictures, each moved by up to `shift` pixels."""
        self._settings = settings
        self._pixels = pixels
        self._classes = classes
        self._train = np.setdiff1d(np.arange(len(pixels)), valid)
        self._valid = valid
        self._output = output
        self._shift = shift
        self.network = SignalNetwork(settings, pixels.shape[2], int(classes.max()) + 1)
        self.tokens_per_epoch = len(self._train)
        self.usual_batch_tokens = settings.batch_size

    def batches(self, at: Position) -> Iterator[Batch]:
        order = np.random.default_rng([self._settings.seed, at.epoch]).permutation(self._train)
        size = self._settings.batch_size
        for first in range(at.batch * size, len(order), size):
            some = order[first : first + size]
            yield Batch(as_sequence(self._pixels[some]), self._classes[some][None], len(some))

    def losses(
        self, batch: Batch, state: NetworkState | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], None]:
        moved = _randomly_moved(batch.inputs, self._shift, random)
        logits = self.network(self.network.tensor(moved))[-1]
        classes = torch.as_tensor(batch.targets[0], device=logits.device)
        return [summed_loss(logits, classes, self._output)], None

    def validate(self) -> float:
        logits = _logits(self.network, self._pixels[self._valid])
        classes = torch.from_numpy(self._classes[self._valid])
        return float(summed_loss(logits, classes, self._output)) / len(classes)


def train_images(
    data: Labelled,
    source: Path,
    out: Path | None,
    output: str,
    settings: Settings,
    watcher: Watcher,
) -> dict[str, Any]:
    names = sorted(set(data.labels.tolist()), key=_numbers_in_order)
    if not 2 <= len(names) <= min(MAX_CLASSES, len(data.labels) // 2):
        raise InputError(
            f"{source} has {len(data.labels):,} pictures in {len(names):,} class(es). Training "
            f"needs from 2 to {MAX_CLASSES:,} classes, with at least two pictures each."
        )
    classes = _numbered(data.labels, names)
    settings = for_this_machine(settings)
    hashes = _hashes(data.pixels)
    valid = _held_out(classes, hashes, settings.seed)
    if not len(valid):
        raise InputError(
            f"In each class of {source}, the pictures are all the same, so none can be held out. "
            "Add different ones."
        )
    style = Style.learn(np.delete(data.pixels, valid, axis=0))
    shift = style.rows // 14 if style.extent else 0  # only centred drawings need to be moved about
    settings = _plan(settings, len(classes), style.rows)
    facts = {
        "features_and_outputs": [style.columns, len(names)],
        "classes": names,
        "style": vars(style),
        "output": output,
    }
    with new_run(out, [source], "images", **facts) as run:
        write_atomically(run.seen_path, np.unique(np.delete(hashes, valid)).tobytes())
        network = fit(
            run, settings, lambda: ImageTask(settings, data.pixels, classes, valid, output, shift),
            f"{len(classes) - len(valid):,} pictures of {style.rows} × {style.columns} in "
            f"{len(names)} classes", watcher,
        )  # fmt: skip
        classifier = Classifier(run, network, settings.threads)
        result = classifier.evaluate(Labelled(data.pixels[valid], data.labels[valid]))
        summary = {"accuracy": result["accuracy"], "images": len(valid)}
        run.finish(results=summary | {"seconds": watcher.clock()})
    return {"run": str(run.path)} | run.record.results


def _numbers_in_order(name: str) -> str:
    """A key that sorts "2" before "10"."""
    return name.zfill(9) if name.isdecimal() else name


def _hashes(pixels: Pixels) -> NDArray[np.uint32]:
    """One for each picture. Runs keep these, so the formula must never change."""
    return np.array([zlib.crc32(picture.tobytes()) for picture in pixels], "<u4")


def _held_out(classes: Ids, hashes: NDArray[np.uint32], seed: int) -> Ids:
    """A random tenth of each class, or less of a large set. Equal pictures go together."""
    _, firsts, copies = np.unique(hashes, return_index=True, return_counts=True)
    # Training needs a picture that is very common, and one that is alone in its class.
    is_common = copies > max(3 * np.median(copies), len(hashes) / 100)
    is_alone = np.bincount(classes[firsts])[classes[firsts]] == 1
    candidates = np.sort(firsts[~is_common & ~is_alone])
    if not len(candidates):
        candidates = np.sort(firsts[~is_alone])
    shuffled = np.random.default_rng(seed).permutation(candidates)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    stride = min(max(2, len(by_class) // 2), max(10, len(by_class) // 5000))
    chosen = by_class[stride - 1 :: stride] if len(by_class) > 1 else by_class
    return np.flatnonzero(np.isin(hashes, hashes[chosen]))


def _plan(settings: Settings, pictures: int, rows: int) -> Settings:
    settings = settings.choose(
        "a usual value for small pictures",
        hidden=128,
        dropout=0.1,
        weight_decay=0.05,
        lr=0.01,
        batch_size=min(64, max(4, pictures // 10)),
    )
    epochs = min(40.0, max(1.0, round(_ROWS_TO_TRAIN / (pictures * rows), 1)))
    return settings.choose("about a minute at most on two cores", epochs=epochs)


def _numbered(labels: Any, names: list[str]) -> Ids:
    numbers = {name: number for number, name in enumerate(names)}
    unknown = sorted(set(labels.tolist()) - numbers.keys())
    if unknown:
        raise InputError(
            f"The model has no class {', '.join(unknown[:10])}. It knows {', '.join(names[:20])}."
        )
    return np.array([numbers[label] for label in labels])


class Classifier:
    def __init__(self, run: Run, network: SignalNetwork, threads: int) -> None:
        self._run = run
        self._network = network
        self._threads = threads
        self._output = run.record.output
        self.classes = list(run.record.classes)
        self.style = Style(**run.record.style)

    def probabilities(self, conformed: Pixels) -> Floats:
        """`[pictures, classes]`, of pictures that have been through `style.conform`."""
        with computing(self._threads):
            return probabilities(_logits(self._network, conformed).double(), self._output).numpy()

    def evaluate(self, data: Labelled) -> dict[str, Any]:
        truth = _numbered(data.labels, self.classes)
        conformed = np.stack([self.style.conform(picture) for picture in data.pixels])
        guesses = self.probabilities(conformed).argmax(1)
        confusion = np.zeros((len(self.classes), len(self.classes)), np.int64)
        np.add.at(confusion, (truth, guesses), 1)
        return {
            "accuracy": float((truth == guesses).mean()),
            "images": len(truth),
            "classes": self.classes,
            "confusion": confusion.tolist(),  # a row for each true class
            "trained_share": self._trained_share(data.pixels),
        }

    def _trained_share(self, pixels: Pixels) -> float | None:
        trained = self._run.hashes(self._run.seen_path)
        return float(np.isin(_hashes(pixels), trained).mean()) if len(trained) else None
