"""`rnnlm runs`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import filesize
from typer import Argument

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.output import figure, print_json, say
from rnnlm_cli.commands.terminal.tables import print_table, table_width
from rnnlm_cli.commands.terminal.wrapping import terminal_width
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import perplexity

if TYPE_CHECKING:
    from rnnlm_cli.storage.run import Run

_ALIGNMENTS = {
    "run": "<",
    "corpus": "<",
    "cell": "<",
    "parameters": ">",
    "size": ">",
    "state": "<",
    "perplexity": ">",
}


@flags.command()
def runs(
    folder: Path = Argument(Path("runs"), help="Where to look."), as_json: flags.Json = False
) -> None:
    """List the runs, newest first. Where room is short, it leaves out parameters and corpus.

    rnnlm runs
    """
    from rnnlm_cli.storage.folders import all_runs

    found = [_describe(run) for run in all_runs(folder)]
    if not found:
        say(f"There are no runs in {folder}. Make one with `rnnlm train corpus.txt`.")
    elif as_json:
        for run in found:
            print_json(run)
    else:
        _show([_cells(run) for run in found])


def _describe(run: "Run") -> dict[str, Any]:
    record = run.record
    parameters = record.summary.parameters if record.summary else record.parameters
    return {
        "run": str(run.path),
        "kind": record.kind,
        "corpus": record.paths["corpus"],
        "cell": _cell(run),
        "parameters": parameters or None,
        "saved_bytes": run.saved_bytes or None,
        "state": _state(run),
        "valid_perplexity": _best_perplexity(run),
        "trained_share": record.trained_share,
        "created": record.created,
    }


def _cell(run: "Run") -> str | None:
    if run.record.kind == "ngram":
        return None
    try:
        return run.settings().cell
    except InputError:  # its settings are not chosen yet, or are damaged
        return None


def _state(run: "Run") -> str:
    if run.record.state == "finished":
        return "finished"
    return "running" if run.is_busy else "interrupted"


def _best_perplexity(run: "Run") -> float | None:
    if run.record.summary:
        return run.record.summary.valid_perplexity
    if run.record.kind != "recurrent":
        return None
    return min((perplexity(check["valid_loss"]) for check in run.metrics()), default=None)


def _cells(run: dict[str, Any]) -> dict[str, str]:
    from rnnlm_cli.text.corpus.seen import is_training_figure

    first, *others = run["corpus"]
    corpus = Path(first).name
    if others:
        corpus += f" +{len(others)}"
    perplexity = figure(run["valid_perplexity"])
    if run["valid_perplexity"] and is_training_figure(run["trained_share"]):
        perplexity += " (training)"
    return {
        "run": run["run"],
        "corpus": corpus,
        "cell": "n-gram" if run["kind"] == "ngram" else run["cell"] or "n/a",
        "parameters": f"{run['parameters']:,}" if run["parameters"] else "n/a",
        "size": filesize.decimal(run["saved_bytes"]) if run["saved_bytes"] else "n/a",
        "state": run["state"],
        "perplexity": perplexity,
    }


def _show(runs: list[dict[str, str]]) -> None:
    columns = list(_ALIGNMENTS)

    def table() -> list[list[str]]:
        return [columns, *([run[name] for name in columns] for run in runs)]

    # Where room is short, these columns go, since a run's size and name say much the same.
    for name in ("parameters", "corpus"):
        if table_width(table()) > (terminal_width(sys.stdout) or 80):
            columns.remove(name)
    print_table(table(), "".join(_ALIGNMENTS[name] for name in columns))
