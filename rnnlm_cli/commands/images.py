"""`rnnlm images train`, `eval` and `classify`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json, print_table, say, show
from rnnlm_cli.errors import needing_extra, quoted
from rnnlm_cli.settings.training import SELECTING_FLAGS, Reading, Running, Settings

HELP = """Classify small pictures, read row by row.

    rnnlm images train digits.csv
    rnnlm images classify picture.png
    """
_CSV = "How a CSV file of pictures is encoded."
Pictures = Annotated[
    Path, Argument(help="An IDX or CSV file, or a folder with a folder for each class.")
]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="The IDX file of labels.", show_default="found by its name"),
]
LabelColumn = Annotated[
    Literal["auto", "first", "last"],
    Option(metavar="WHICH", help="The CSV column with the label: first or last."),
]


@flags.signal_training(encoding=_CSV, batch_size="Pictures in one step.")
def train(
    settings: Settings,
    display: Display,
    pictures: Pictures,
    labels: Labels = None,
    label_column: LabelColumn = "auto",
    output: Literal["softmax", "sigmoid"] = Option(
        "softmax",
        metavar="NAME",
        help="softmax makes the classes' probabilities add up to 1; sigmoid does not.",
    ),
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Train a classifier on labelled pictures.

    rnnlm images train digits.csv --label-column first
    """
    with needing_extra("signals"):
        from rnnlm_cli.signals.pictures import read_labelled
    data = read_labelled(pictures, labels, label_column, settings)
    from rnnlm_cli.signals.images import train_images

    display.measure = "loss"
    display.unit = "pictures"
    with display:
        summary = train_images(data, pictures, out, output, settings, display)
    if as_json:
        print_json(summary)
        return
    show(f"Accuracy {summary['accuracy']:.2%} on {summary['images']:,} validation pictures.")
    model = f"--model {quoted(summary['run'])}"
    say(f"Next:\n  rnnlm images eval {model} TEST\n  rnnlm images classify {model} picture.png")


@flags.command(without=SELECTING_FLAGS, encoding=_CSV)
def eval_command(
    reading: Reading,
    running: Running,
    display: Display,
    pictures: Pictures,
    labels: Labels = None,
    label_column: LabelColumn = "auto",
    model: flags.RunFolder = None,
    as_json: flags.Json = False,
) -> None:
    """Measure accuracy on labelled pictures, and show the confusion matrix.

    rnnlm images eval test-digits.csv
    """
    from rnnlm_cli.models.loading import model_path
    from rnnlm_cli.text.corpus.seen import is_training_figure

    path = model_path(model, display, "images")
    with needing_extra("signals"):
        from rnnlm_cli.signals.fitting import restore
        from rnnlm_cli.signals.images import evaluate
        from rnnlm_cli.signals.pictures import read_labelled
    run, network = restore(path, "images", running)
    result = evaluate(run, network, read_labelled(pictures, labels, label_column, reading))
    if as_json:
        print_json(result)
        return
    names = result["classes"]
    show(f"Accuracy {result['accuracy']:.2%} on {result['images']:,} pictures.")
    if is_training_figure(result["trained_share"]):
        show(
            f"This is a training figure: the model was trained on {result['trained_share']:.0%} "
            "of these pictures. To measure it on new ones, name other pictures."
        )
    show("A row for each true class, a column for each guess:")
    rows = [(name, *map(str, row)) for name, row in zip(names, result["confusion"], strict=True)]
    print_table([("", *names), *rows], "<" + ">" * len(names))


@flags.command()
def classify(
    running: Running,
    display: Display,
    files: list[Path] = Argument(help="Pictures of any size, or folders of them."),
    model: flags.RunFolder = None,
    as_json: flags.Json = False,
) -> None:
    """Print each picture's likeliest label and its probability.

    rnnlm images classify picture.png
    """
    from rnnlm_cli.models.loading import model_path

    path = model_path(model, display, "images")
    with needing_extra("signals"):
        from rnnlm_cli.signals.fitting import restore
        from rnnlm_cli.signals.images import classify
    run, network = restore(path, "images", running)
    for result in classify(run, network, files):
        if as_json:
            print_json(result)
        else:
            show(f"{result['file']}\t{result['label']}\t{result['probability']:.3f}")
