"""`rnnlm shrink`"""

from pathlib import Path

from rich.filesize import decimal
from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import figure, print_json, print_rows
from rnnlm_cli.settings.inference import Shrinking

_SCORED_TEXTS = {
    "validation": "the validation text",
    "corpus": "the training text, since none was held out",
    "fit-on": "the end of the --fit-on text",
    "model-written": "model-written text; use `rnnlm eval` for a real one",
}


@flags.command(
    without=["part", "mix", "mix_weight", "remember"],
    first=["max_size", "time", "fit_on", "label"],
    fit_on="The text that shows which weights matter. The default is the run's corpus.",
    label="The category of that text, for a run trained with --label.",
)
def shrink(
    options: Shrinking,
    display: Display,
    model: flags.Network = None,
    out: Path | None = Option(
        None, metavar="FILE", help="The file to write.", show_default="<run>-<size>.rnnlm"
    ),
    as_json: flags.Json = False,
) -> None:
    """Make a smaller model file from a trained model, which stays as it is.

    rnnlm shrink --max-size 1MB --out small.rnnlm
    rnnlm shrink --model runs/corpus --max-size 500kB --time 1m
    """
    from rnnlm_cli.models.loading import model_path
    from rnnlm_cli.training.shrink import shrink

    with display:
        result = shrink(model_path(model, display, "recurrent"), out, options, display)
    if as_json:
        print_json(result)
        return
    covered = f"over {result.tokens:,} tokens of {_SCORED_TEXTS[result.scored_on]}"
    rows = [
        ("", "before", "after", ""),
        ("size", decimal(result.bytes_before), decimal(result.bytes_after), result.out),
        ("perplexity", figure(result.perplexity_before), figure(result.perplexity_after), covered),
    ]
    print_rows(rows, "<>><")
