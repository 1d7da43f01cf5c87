"""`rnnlm report`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json
from rnnlm_cli.errors import needing_extra
from rnnlm_cli.settings.inference import Using


@flags.command(without=["mix", "mix_weight", "fit_on", "remember"])
def report(
    using: Using,
    display: Display,
    run: list[Path] | None = Argument(
        None, help="Runs to compare, or a folder of them.", show_default="the newest run"
    ),
    text: Path | None = Option(
        None,
        metavar="FILE",
        help="The passage to colour. Its opening goes into the page.",
        show_default="a model-written one",
    ),
    out: Path | None = Option(
        None, metavar="FILE", help="The page to write.", show_default="report.html"
    ),
    as_json: flags.Json = False,
) -> None:
    """Write an offline HTML page about one or more runs. It shows loss curves, gradient flow,
    surprisal, hidden units, samples and similar words.

    rnnlm report runs/lstm runs/gru --out cells.html
    """
    from rnnlm_cli.models.loading import language_model_path

    with needing_extra("report"):
        from rnnlm_cli.insight.report import report_on
    page = out or Path("report.html")
    report_on(run or [language_model_path(None, using, display)], text, page, using, display)
    if as_json:
        print_json({"report": str(page)})
    else:
        print(page)
