"""`rnnlm report`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.output import print_json
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import InputError, needing_extra, warn
from rnnlm_cli.settings.inference import Using


@flags.command(
    without=["mix", "mix_weight", "fit_on"],
)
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
    from rnnlm_cli.storage.files import write_atomically
    from rnnlm_cli.storage.folders import all_runs, is_run, require_safe_output
    from rnnlm_cli.text.readers import STDIN, expand

    page = out or Path("report.html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, and {page} does not.")
    paths = []
    for path in run or [language_model_path(None, using, display)]:
        inside = [] if is_run(path) else [found.path for found in reversed(all_runs(path))]
        paths += inside or [path]
    if text == STDIN and len(paths) > 1:
        raise InputError("Standard input can be read only once. Give several runs a file.")
    with needing_extra("report"):
        from rnnlm_cli.insight.comparability import objections
        from rnnlm_cli.insight.report import examine_all, is_our_report, render_report
    inputs = expand([text]) if text else []
    require_safe_output(page, inputs, paths, is_our_report)
    findings = examine_all(paths, text, using, display)
    write_atomically(page, render_report(findings, is_model_written=text is None))
    not_comparable = objections(findings)
    if not_comparable:
        warn(" ".join(["The runs are not fully comparable.", *not_comparable]))
    if as_json:
        print_json({"report": str(page)})
    else:
        print(page)
