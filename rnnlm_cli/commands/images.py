"""`rnnlm images train`, `eval` and `classify`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, print_rows, say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.errors import needing_extra, quoted
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    SELECTING_FLAGS,
)
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.text.normalise import harmless

if TYPE_CHECKING:
    from rnnlm_cli.signals.image_files import Labelled
    from rnnlm_cli.signals.images import Classifier

app = flags.App(help="Classify small pictures, read row by row.", no_args_is_help=True)
_CSV = "How a CSV file of pictures is encoded."
Pictures = Annotated[
    Path, Argument(help="An IDX or CSV file, or a folder with a folder for each class.")
]
Labels = Annotated[
    Path | None, Option(help="The IDX file of labels.", show_default="found by its name")
]
LabelColumn = Annotated[
    Literal["auto", "first", "last"], Option(help="A CSV's label: first or last.")
]


@app.command()
@flags.signal_training(encoding=_CSV, batch_size="Pictures in one step.")
def train(
    given: Given,
    display: Display,
    pictures: Pictures,
    labels: Labels = None,
    label_column: LabelColumn = "auto",
    output: Literal["softmax", "sigmoid"] = Option(
        "softmax", help="softmax: the classes share a probability of 1. sigmoid: each gets its own."
    ),
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Train a classifier on labelled pictures."""
    data = _read(pictures, labels, label_column, given)
    from rnnlm_cli.signals.images import train_images

    display.measure, display.unit = "loss", "pictures"
    with display:
        summary = train_images(data, pictures, out, output, given, display)
    if as_json:
        print_json(summary)
        return
    print(f"Accuracy {summary['accuracy']:.2%} on {summary['images']:,} validation pictures.")
    model = f"--model {quoted(summary['run'])}"
    say(f"Next:\n  rnnlm images eval {model} TEST\n  rnnlm images classify {model} picture.png")


@app.command("eval")
@flags.command(Reading, Running, without=SELECTING_FLAGS, encoding=_CSV)
def eval_command(
    given: Given,
    display: Display,
    pictures: Pictures,
    labels: Labels = None,
    label_column: LabelColumn = "auto",
    model: flags.RunFolder = None,
    as_json: flags.Json = False,
) -> None:
    """Measure accuracy on labelled pictures, and show the confusion matrix."""
    result = _classifier(model, given, display).evaluate(
        _read(pictures, labels, label_column, given)
    )
    if as_json:
        print_json(result)
        return
    names = result["classes"]
    print(f"Accuracy {result['accuracy']:.2%} on {result['images']:,} pictures.")
    print("A row for each true class, a column for each guess:")
    rows = [(name, *map(str, row)) for name, row in zip(names, result["confusion"], strict=True)]
    print_rows([("", *names), *rows], "<" + ">" * len(names))


@app.command()
@flags.command(Running)
def classify(
    given: Given,
    display: Display,
    files: list[Path] = Argument(help="Pictures of any size, or folders of them."),
    model: flags.RunFolder = None,
    as_json: flags.Json = False,
) -> None:
    """Print each picture's likeliest label and its probability."""
    from rnnlm_cli.text.readers import expand

    found, classifier = expand(files), _classifier(model, given, display)
    from rnnlm_cli.signals.image_files import SUFFIXES
    from rnnlm_cli.signals.pictures import open_picture

    for file in (f for f in found if f in files or f.suffix.lower() in SUFFIXES):
        (row,) = classifier.probabilities(classifier.style.conform(open_picture(file))[None])
        label, probability = classifier.classes[row.argmax()], float(row.max())
        if as_json:
            print_json({"file": str(file), "label": label, "probability": probability})
        else:
            print(harmless(f"{file}\t{label}\t{probability:.3f}"))


def _read(path: Path, labels: Path | None, label_column: str, given: Given) -> "Labelled":
    with needing_extra("signals"):
        from rnnlm_cli.signals.image_files import read_labelled
    return read_labelled(path, labels, label_column, given)


def _classifier(model: Path | None, given: Given, display: Display) -> "Classifier":
    from rnnlm_cli.models.loading import model_path
    from rnnlm_cli.storage.run import Run

    run = Run.open(model_path(model, display, "images"), "images")
    with needing_extra("signals"):
        from rnnlm_cli.signals.fitting import restore
        from rnnlm_cli.signals.images import Classifier
    return Classifier(run, *restore(run, given))
