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
from rnnlm_cli.signals.fitting import SignalNetwork, SignalTask
from rnnlm_cli.signals.pictures import SUFFIXES, Labelled, Pixels, Style, open_picture
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.readers import expand
from rnnlm_cli.training.fit.batches import Batch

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


class ImageTask(SignalTask):
    def __init__(
        self, settings: Settings, pixels: Pixels, classes: Ids, valid: Ids, output: str, shift: int
    ) -> None:
        """Trains on all but the `valid` pictures, each moved by up to `shift` pixels."""
        trained = np.setdiff1d(np.arange(len(pixels)), valid)
        super().__init__(settings, pixels.shape[2], int(classes.max()) + 1, trained, 1)
        self._pixels = pixels
        self._classes = classes
        self._valid = valid
        self._output = output
        self._shift = shift

    def batch(self, examples: Ids) -> Batch:
        inputs = as_sequence(self._pixels[examples])
        return Batch(inputs, self._classes[examples][None], len(examples))

    def losses(
        self, batch: Batch, state: NetworkState | None, number: int
    ) -> tuple[list[Tensor], None]:
        random = np.random.default_rng([self.settings.seed, number, 1])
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
    task = ImageTask(settings, data.pixels, classes, valid, output, shift)
    facts = {"classes": names, "style": vars(style), "output": output}
    with new_run(out, [source], "images", features_and_outputs=task.sizes, **facts) as run:
        write_atomically(run.seen_path, np.unique(np.delete(hashes, valid)).tobytes())
        shape = f"{style.rows} × {style.columns} in {len(names)} classes"
        task.fit(run, f"{task.tokens_per_epoch:,} pictures of {shape}", watcher)
        result = evaluate(run, task.network, Labelled(data.pixels[valid], data.labels[valid]))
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


def _numbered(labels: NDArray[np.str_], names: list[str]) -> Ids:
    numbers = {name: number for number, name in enumerate(names)}
    unknown = sorted(set(labels.tolist()) - numbers.keys())
    if unknown:
        raise InputError(
            f"The model has no class {', '.join(unknown[:10])}. It knows {', '.join(names[:20])}."
        )
    return np.array([numbers[label] for label in labels])


def evaluate(run: Run, network: SignalNetwork, data: Labelled) -> dict[str, Any]:
    names = list(run.record.classes)
    truth = _numbered(data.labels, names)
    guesses = _class_probabilities(run, network, data.pixels).argmax(1)
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, (truth, guesses), 1)
    trained = run.hashes(run.seen_path)
    was_trained_on = np.isin(_hashes(data.pixels), trained)
    return {
        "accuracy": float((truth == guesses).mean()),
        "images": len(truth),
        "classes": names,
        "confusion": confusion.tolist(),  # a row for each true class
        "trained_share": float(was_trained_on.mean()) if len(trained) else None,
    }


def classify(run: Run, network: SignalNetwork, paths: list[Path]) -> Iterator[dict[str, Any]]:
    for file in expand(paths):
        if file in paths or file.suffix.lower() in SUFFIXES:  # a folder may hold other files too
            (by_class,) = _class_probabilities(run, network, open_picture(file)[None])
            label = run.record.classes[by_class.argmax()]
            yield {"file": str(file), "label": label, "probability": float(by_class.max())}


def _class_probabilities(run: Run, network: SignalNetwork, pictures: Pixels) -> Floats:
    """`[pictures, classes]`. The pictures are first made to look like the run's own."""
    style = Style(**run.record.style)
    conformed = np.stack([style.conform(picture) for picture in pictures])
    with computing(network.threads):
        return probabilities(_logits(network, conformed).double(), run.record.output).numpy()
