"""`rnnlm runs`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import filesize
from typer import Argument

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.terminal import (
    column_widths,
    figure,
    print_json,
    print_table,
    say,
    terminal_width,
)
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import perplexity

if TYPE_CHECKING:
    from rnnlm_cli.storage.run import Run

_NUMBER_COLUMNS = ("parameters", "size", "perplexity")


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
        _show([_row(run) for run in found])


def _describe(run: "Run") -> dict[str, Any]:
    record = run.record
    parameters = record.summary.parameters if record.summary else record.parameters
    state = "finished"
    if record.state != "finished":
        state = "running" if run.is_busy else "interrupted"
    return {
        "run": str(run.path),
        "kind": record.kind,
        "corpus": record.paths["corpus"],
        "cell": _cell(run),
        "parameters": parameters or None,
        "saved_bytes": run.saved_bytes or None,
        "state": state,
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


def _best_perplexity(run: "Run") -> float | None:
    if run.record.summary:
        return run.record.summary.valid_perplexity
    if run.record.kind != "recurrent":
        return None
    return min((perplexity(check["valid_loss"]) for check in run.metrics()), default=None)


def _row(run: dict[str, Any]) -> dict[str, str]:
    from rnnlm_cli.text.corpus.seen import is_training_figure

    first, *others = run["corpus"]
    perplexity = figure(run["valid_perplexity"])
    if run["valid_perplexity"] and is_training_figure(run["trained_share"]):
        perplexity += " (training)"
    return {
        "run": run["run"],
        "corpus": Path(first).name + (f" +{len(others)}" if others else ""),
        "cell": "n-gram" if run["kind"] == "ngram" else run["cell"] or "n/a",
        "parameters": f"{run['parameters']:,}" if run["parameters"] else "n/a",
        "size": filesize.decimal(run["saved_bytes"]) if run["saved_bytes"] else "n/a",
        "state": run["state"],
        "perplexity": perplexity,
    }


def _show(rows: list[dict[str, str]]) -> None:
    columns = {name: [name, *(row[name] for row in rows)] for name in rows[0]}
    # Where room is short, these columns go, since a run's size and name say much the same.
    for name in ("parameters", "corpus"):
        widths = column_widths(list(zip(*columns.values(), strict=True)))
        if sum(widths) > (terminal_width(sys.stdout) or 80):
            del columns[name]
    align = "".join(">" if name in _NUMBER_COLUMNS else "<" for name in columns)
    print_table(list(zip(*columns.values(), strict=True)), align)
