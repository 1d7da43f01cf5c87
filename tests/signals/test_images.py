import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.images import _held_out, probabilities, summed_loss
from rnnlm_cli.signals.pictures import read_labelled
from tests.tools import write

LABELS = np.arange(3).repeat(30)  # sorted, as files often are


def shape(label, scale=1):
    """A bar lying, a bar standing, or a cross."""
    picture = np.zeros((12, 12), np.uint8)
    if label != 1:
        picture[5:7, 2:10] = 255
    if label != 0:
        picture[2:10, 5:7] = 255
    return picture.repeat(scale, 0).repeat(scale, 1)


SHADES = np.random.default_rng(0).uniform(0.7, 1, (90, 12, 12))
PIXELS = (np.stack([shape(label) for label in LABELS]) * SHADES).astype(np.uint8)


def as_idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def rows(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in np.column_stack(columns))


def idx():
    write("x-labels-idx1-ubyte.gz", gzip.compress(as_idx(LABELS)))
    return write("x-images-idx3-ubyte.gz", gzip.compress(as_idx(PIXELS)))


def label_last():
    return write("x.csv.gz", gzip.compress(rows(PIXELS.reshape(90, -1), LABELS).encode()))


def label_first_as_saved():
    header = "\ufeffShapes\n\n" + ";".join(["Label", *(f"p{n}" for n in range(144))]) + "\n"
    text = header + rows(LABELS, PIXELS.reshape(90, -1), separator=";") + "\n"
    return write("x.csv", text.replace("\n", "\r\n"))


def folder():
    for index, (label, picture) in enumerate(zip(LABELS, PIXELS, strict=True)):
        Image.fromarray(picture).convert("RGB").save(write(f"x/{label}/{index:02}.PNG", b""))
    return write("x/README.txt", "Shapes").parent


@pytest.mark.parametrize("form", [idx, label_last, label_first_as_saved, folder])
def test_every_form_reads_alike(form):
    data = read_labelled(form(), None, "auto", Reading())
    np.testing.assert_array_equal(data.pixels, PIXELS)
    assert data.labels.tolist() == list(map(str, LABELS))


@pytest.mark.parametrize(
    "content, cause",
    [
        (rows(LABELS, PIXELS.reshape(90, -1)[:, 1:], LABELS[::-1]), "ambiguous"),
        (rows(LABELS, PIXELS.reshape(90, -1)[:, 1:]), "square"),
        (rows(LABELS, PIXELS.reshape(90, -1)) + "1,2,3\n", "row 91"),
        (as_idx(PIXELS)[:-5], "cut off"),
        (as_idx(PIXELS), "--labels"),
        (as_idx(LABELS), "not an IDX file of 8-bit images"),
        ("", "neither"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_faults_are_named(content, cause):
    with pytest.raises(InputError, match=cause):
        read_labelled(write("x", content), None, "auto", Reading())


def test_for_two_classes_softmax_is_a_sigmoid_of_the_difference_of_the_logits():
    logits, classes = torch.randn(20, 2), torch.zeros(20, dtype=torch.int64)
    difference = logits[:, :1] - logits[:, 1:]
    torch.testing.assert_close(
        probabilities(logits, "softmax")[:, :1], probabilities(difference, "sigmoid")
    )
    torch.testing.assert_close(
        summed_loss(logits, classes, "softmax"), summed_loss(difference, classes, "sigmoid")
    )


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_train_eval_and_classify_pictures_of_any_size_dark_on_light_too(cli, output):
    cli("images", "train", label_last(), "--hidden", 16, "--epochs", 15, "--output", output)
    result = cli("images", "eval", idx(), "--json").json
    assert (result["accuracy"], result["confusion"]) == (1, (30 * np.eye(3)).tolist())
    assert "true class" in cli("images", "eval", idx()).out
    for label in range(3):
        off_centre = np.pad(shape(label, 9), [(5, 90), (120, 0)])
        paper = np.linspace(230, 170, off_centre.shape[1]) - off_centre // 2
        paper[[0, -1]] = paper[150:152, 20:22] = 40  # a frame and a speck
        Image.fromarray(paper.astype(np.uint8)).save(f"{label}.jpg")
        Image.fromarray(np.dstack([0 * off_centre, off_centre])).save(f"{label}.png")
    rows = cli("images", "classify", *sorted(Path().glob("?.*g")), "--json").rows
    assert [row["label"] for row in rows] == list("001122")
    assert "not a picture" in cli("images", "classify", "x.csv.gz", status=2).err


def noise(name, copies, seed=0):
    """A file with so many copies of each of some pictures, which say nothing of their labels."""
    pixels = np.random.default_rng(seed).integers(256, size=(len(copies), 36))
    labels = np.arange(len(copies)) % 2
    header = ",".join(["label", *(f"p{n}" for n in range(36))]) + "\n"
    return write(name, header + rows(labels.repeat(copies), pixels.repeat(copies, axis=0)))


def test_equal_pictures_go_to_one_part_and_a_training_figure_is_called_one(cli):
    def evaluate(file, *flags):
        return cli("images", "eval", file, *flags)

    train = ["images", "train", "--hidden", 8, "--epochs", 1, "--json"]
    assert cli(*train, noise("a.csv", [5] * 60)).json["images"] == 30
    assert evaluate("a.csv", "--json").json["trained_share"] == 0.9  # so none of those 30
    assert "training figure" in evaluate("a.csv").out
    assert evaluate(noise("new.csv", [1] * 60, seed=1), "--json").json["trained_share"] == 0
    assert "training figure" not in evaluate("new.csv").out
    Path("runs/a/trained.hashes").unlink()
    assert evaluate("a.csv", "--json").json["trained_share"] is None
    assert "all the same" in cli(*train, noise("b.csv", [9, 9]), status=2).err


def test_a_very_common_picture_stays_in_training():
    hashes = np.arange(41, dtype=np.uint32).repeat([100] + [1] * 40)
    for seed in range(50):
        valid = _held_out(hashes.astype(int) % 2, hashes, seed)
        assert len(valid) == 4 and 0 not in hashes[valid]
