"""What `decode` and `rescore` share."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rnnlm_cli.commands.spreadsheet import is_table_name, table_writer
from rnnlm_cli.commands.terminal import print_json, print_rows, say, show
from rnnlm_cli.errors import warn
from rnnlm_cli.settings.group import Group
from rnnlm_cli.settings.training import Reading

Reference = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="True transcripts, for error rates. Each line has an id and words."
    ),
]
Hotwords = Annotated[Path | None, Option(metavar="FILE", help="Names to favour, one on each line.")]
Tune = Annotated[bool, Option("--tune", help="Search for the best weights.")]
_SHOWN_ELSEWHERE = ("wer_change_low", "wer_change_high", "tuned", "trained_share")


def named_files(*paths: Path | None) -> list[Path]:
    """The files behind some flags, any of which may name a folder."""
    from rnnlm_cli.text.readers import expand

    return [file for path in paths if path for file in expand([path])]


def hotword_names(hotwords: Path | None, reading: Reading) -> list[str]:
    from rnnlm_cli.text.sequences import read_word_list

    return read_word_list(hotwords, reading) if hotwords else []


def warn_if_nothing_to_tune(weights: Group) -> None:
    if weights.is_given("lm_weight") and weights.is_given("word_bonus"):
        warn("--tune has no effect: --lm-weight and --word-bonus fix both weights.")


def write_rows(
    rows: Iterable[Sequence[str | float]], columns: Sequence[str], out: Path | None, as_json: bool
) -> None:
    """To `out`, or else to stdout, unless JSON goes there."""
    if out and is_table_name(out):
        with table_writer(out, columns) as write_row:
            for row in rows:
                write_row(row)
    elif out:
        write_lines(out, map(_plain_line, rows))
    else:
        for row in rows:
            if not as_json:
                show(_plain_line(row))
                sys.stdout.flush()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """The file appears only when it is whole."""
    from rnnlm_cli.storage.files import replacing

    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        for line in lines:
            print(line, file=file, flush=True)


def _plain_line(row: Sequence[str | float]) -> str:
    """Kaldi's `key value`. A longer row has tabs."""
    cells = [cell if isinstance(cell, str) else f"{cell:.4f}" for cell in row]
    if len(cells) > 2:
        return "\t".join(cells)
    return " ".join(cells).rstrip()


def show_report(
    report: dict[str, Any], results: dict[str, Any], as_json: bool, to_stdout: bool
) -> None:
    """`results` are what only JSON holds, since `write_rows` has shown them otherwise."""
    if as_json:
        print_json(report | results)
    else:
        rows = [_row(name, report) for name in report if name not in _SHOWN_ELSEWHERE]
        print_rows(rows, "<><", sys.stdout if to_stdout else sys.stderr)
    if report.get("tuned"):
        say(_about_tuning(report), "dim")


def _about_tuning(report: dict[str, Any]) -> str:
    from rnnlm_cli.recognition.error_rates import FOLDS

    if report["wer_after"] is None:
        figure = f"A fair error rate needs at least {FOLDS} references, so none is given."
    else:
        figure = "The error rate is cross-validated: no utterance helped to tune its own weights."
    return (
        f"{figure} The transcripts use the weights that are best on all the references: "
        f"--lm-weight {report['lm_weight']:g} --word-bonus {report['word_bonus']:g}."
    )


def _row(name: str, report: dict[str, Any]) -> tuple[str, str, str]:
    from rnnlm_cli.text.corpus.seen import is_training_figure

    value = report[name]
    if value is None:
        return name, "none", ""
    if name == "wer_change":
        interval = _interval(value, report["wer_change_low"], report["wer_change_high"])
        return name, f"{value:+.2f}", f"points; {interval}"
    if name == "wer_after" and is_training_figure(report["trained_share"]):
        share = f"{report['trained_share']:.0%} of the references"
        return name, f"{value:.2f}%", f"a training figure: the model was trained on {share}"
    if "wer" in name:
        return name, f"{value:.2f}%", ""
    if isinstance(value, float):
        return name, f"{value:g}", ""
    return name, str(value), ""


def _interval(change: float, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "one utterance gives no interval"
    interval = f"95% interval {low:+.2f} to {high:+.2f}"
    if change != 0 and low <= 0 <= high:
        interval += ", so it may be chance"
    return interval
