"""`rnnlm report`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.output import print_json
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import InputError, needing_extra
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Part
from rnnlm_cli.settings.training import Running


@flags.command(Part, Running)
def report(
    given: Given,
    display: Display,
    run: list[Path] | None = Argument(None, help="Runs to compare.", show_default="the newest run"),
    out: Path = Option(Path("report.html"), metavar="FILE", help="The page to write."),
    as_json: flags.Json = False,
) -> None:
    """Write an offline HTML page about one or more runs. It shows loss curves, gradient flow,
    surprisal, samples and similar words.

    rnnlm report runs/lstm runs/gru --out cells.html
    """
    from rnnlm_cli.models.loading import language_model_path
    from rnnlm_cli.storage.files import write_atomically
    from rnnlm_cli.storage.outputs import require_safe_output

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, and {out} does not.")
    require_safe_output(out)
    paths = run or [language_model_path(None, given, display)]
    with needing_extra("report"):
        from rnnlm_cli.insight.report import render_report
    write_atomically(out, render_report(paths, given, display))
    if as_json:
        print_json({"report": str(out)})
    else:
        print(out)
