"""`rnnlm runs`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import figure, print_json, print_rows, say

if TYPE_CHECKING:
    from rnnlm_cli.storage.run import Run


@flags.command()
def runs(
    folder: Path = Argument(Path("runs"), help="Where to look."), as_json: flags.Json = False
) -> None:
    """List the runs, newest first."""
    from rnnlm_cli.storage.run import all_runs

    found = [_describe(run) for run in all_runs(folder)]
    if not found:
        say(f"There are no runs in {folder}. Make one with `rnnlm train corpus.txt`.")
    elif as_json:
        for run in found:
            print_json(run)
    else:
        rows = [
            (
                run["run"],
                ", ".join(Path(file).name for file in run["corpus"])[:20],
                f"{run['parameters']:,}" if run["parameters"] else "n/a",
                run["state"],
                figure(run["valid_perplexity"]),
            )
            for run in found
        ]
        header = ("run", "corpus", "parameters", "state", "perplexity")
        print_rows([header, *rows], "<<><>")


def _describe(run: "Run") -> dict[str, Any]:
    from rnnlm_cli.events import perplexity

    record, summary = run.record, run.record.summary
    so_far = (
        [] if summary or record.kind != "recurrent" else [r["valid_loss"] for r in run.metrics()]
    )
    unfinished = "running" if run.is_busy else "interrupted"
    best = perplexity(min(so_far)) if so_far else None
    return {
        "run": str(run.path),
        "kind": record.kind,
        "corpus": record.paths["corpus"],
        "parameters": summary.parameters if summary else record.parameters or None,
        "state": "finished" if record.state == "finished" else unfinished,
        "valid_perplexity": summary.valid_perplexity if summary else best,
        "created": record.created,
    }
