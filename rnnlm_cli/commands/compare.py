"""`rnnlm compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import duration, figure, print_json, print_rows, say
from rnnlm_cli.errors import needing_extra
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Running, Settings, Shape

if TYPE_CHECKING:
    from rnnlm_cli.insight.findings import Findings

_NOT_OFFERED = ["cell", "with_ngram", *(n for n in Settings.fields() if n.startswith("lookup_"))]


@flags.command(
    without=_NOT_OFFERED,
    first=("time", "epochs"),
    time="About how long it all should take. This sets the tokens that each network trains on.",
    hidden="Units of the cell with the most gates. The others get more, to be as large.",
)
def compare(
    settings: Settings,
    display: Display,
    corpus: list[Path] = Argument(help="Text files or folders."),
    cell: str = Option("elman,gru,lstm", metavar="NAMES", help="The cells, with commas between."),
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: Path | None = Option(
        None,
        metavar="DIR",
        help="The folder for the runs and the report.",
        show_default="runs/<file name>-cells",
    ),
    config_file: flags.Config = None,
    as_json: flags.Json = False,
) -> None:
    """Compare Elman, GRU and LSTM networks fairly, beside a trigram.

    rnnlm compare corpus.txt
    rnnlm compare corpus.txt --cell gru,lstm --time 10m
    """
    names = cell.replace(",", " ").split() or [cell]
    cells = list(dict.fromkeys(Shape.checked({"cell": name})["cell"] for name in names))
    with needing_extra("report"):
        from rnnlm_cli.insight.report import write_report
    from rnnlm_cli.text.corpus.sources import Inputs
    from rnnlm_cli.training.compare import compare

    inputs = Inputs(corpus, valid, test)
    with display:
        runs = compare(inputs, settings.configured(config_file), cells, out, display)
    machine = Using.of(**{name: settings.flags().get(name) for name in Running.fields()})
    page = runs[0].parent / "report.html"
    findings = write_report(runs, None, page, machine, display)

    if as_json:
        for run in findings:
            print_json(_result(run))
    else:
        _show_table(findings)
    say(f"The loss curves, the gradients and the hidden units are in {page}.")


def _result(run: "Findings") -> dict[str, Any]:
    """The perplexities are those of the report, which are all on the same tokens."""
    summary = run.run.record.summary
    assert summary
    return {
        "name": run.name,
        "valid_perplexity": run.valid.perplexity if run.valid else None,
        "tokens_trained": summary.tokens_trained,
        "parameters": summary.parameters,
        "seconds": summary.seconds,
    }


def _show_table(findings: list["Findings"]) -> None:
    is_trained_on = any(run.is_training_figure for run in findings)
    perplexity = "training perplexity" if is_trained_on else "perplexity"
    rows = [("model", perplexity, "width", "parameters", "tokens", "time", "gradient reaches")]
    for run in findings:
        result = _result(run)
        width = str(run.settings.get("hidden", ""))
        counts = f"{result['parameters']:,}", f"{result['tokens_trained']:,}"
        reach = run.flow.reach if run.flow else ""
        valid, time = figure(result["valid_perplexity"]), duration(result["seconds"])
        rows.append((run.name, valid, width, *counts, time, reach))
    print_rows(rows, "<>>>>>>")
