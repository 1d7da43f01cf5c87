"""What `decode` and `rescore` share."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rnnlm_cli.commands.output import print_json, print_rows, say
from rnnlm_cli.errors import warn
from rnnlm_cli.settings.group import Given

Reference = Annotated[Path | None, Option(help="True transcripts, as `id words`, for error rates.")]
Tune = Annotated[bool, Option("--tune", help="Search for the best weights.")]
_SHOWN_ELSEWHERE = ("wer_change_low", "wer_change_high", "tuned")


def require_out(out: Path, inputs: list[Path | None], model: Path, given: Given) -> None:
    from rnnlm_cli.storage.files import require_writable

    models = [model, Path(given["mix"])] if "mix" in given else [model]
    require_writable(out, [*inputs, *models, *(file for m in models for file in m.glob("*"))])


def warn_if_nothing_to_tune(given: Given) -> None:
    if "lm_weight" in given and "word_bonus" in given:
        warn("--tune has no effect: --lm-weight and --word-bonus fix both weights.")


def show_report(report: dict[str, Any], as_json: bool, to_stdout: bool) -> None:
    if as_json:
        print_json(report)
    else:
        rows = [_row(name, report) for name in report if name not in _SHOWN_ELSEWHERE]
        print_rows(rows, "<><", sys.stdout if to_stdout else sys.stderr)
    if report.get("tuned"):
        say(
            "The weights were tuned on these same utterances, so the error rate and its interval "
            "look a little too good. For fair ones, use other utterances with "
            f"--lm-weight {report['lm_weight']:g} --word-bonus {report['word_bonus']:g}.",
            "dim",
        )


def _row(name: str, report: dict[str, Any]) -> tuple[str, str, str]:
    value = report[name]
    if name != "wer_change":
        shown = f"{value:g}" if isinstance(value, float) else str(value)
        return name, f"{value:.2f}%" if "wer" in name else shown, ""
    low, high = report["wer_change_low"], report["wer_change_high"]
    if low is None:
        return name, f"{value:+.2f}", "points; one utterance gives no interval"
    chance = ", so it may be chance" * bool(value and low <= 0 <= high)
    return name, f"{value:+.2f}", f"points; 95% interval {low:+.2f} to {high:+.2f}{chance}"
