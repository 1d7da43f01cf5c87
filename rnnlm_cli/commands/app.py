"""The `rnnlm` command. Each command imports its library when it runs, so --help is quick."""

import io
import signal
import sys

from typer import Exit, Option

from rnnlm_cli.commands import images, series
from rnnlm_cli.commands.choose import choose
from rnnlm_cli.commands.common.parsing import App
from rnnlm_cli.commands.compare import compare
from rnnlm_cli.commands.complete import complete
from rnnlm_cli.commands.decode import decode
from rnnlm_cli.commands.eval import eval_command
from rnnlm_cli.commands.export import export
from rnnlm_cli.commands.gradients import gradients
from rnnlm_cli.commands.ngram import ngram
from rnnlm_cli.commands.report import report
from rnnlm_cli.commands.rescore import rescore
from rnnlm_cli.commands.runs import runs
from rnnlm_cli.commands.sample import sample
from rnnlm_cli.commands.score import score
from rnnlm_cli.commands.select import select
from rnnlm_cli.commands.shrink import shrink
from rnnlm_cli.commands.terminal.output import Unbreakable
from rnnlm_cli.commands.train import train
from rnnlm_cli.process_tuning import tune_process
from rnnlm_cli.system import stop_signals

VERSION = "0.4.0"  # pyproject.toml reads it from here

app = App(
    "rnnlm",
    """Train a recurrent language model on your own text, and put it to work.

    rnnlm train corpus.txt
    rnnlm eval
    rnnlm sample --prompt "Once upon"
    """,
)
for command in (
    train,
    eval_command,
    sample,
    complete,
    score,
    select,
    decode,
    rescore,
    choose,
    ngram,
    shrink,
    export,
):
    name = command.__name__.removesuffix("_command")
    app.command(name, rich_help_panel="Language models")(command)
for command in (runs, compare, gradients, report):
    app.command(rich_help_panel="Looking inside")(command)
app.add_typer(series.app, rich_help_panel="Other sequences")
app.add_typer(images.app, rich_help_panel="Other sequences")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rnnlm {VERSION}")
        raise Exit


@app.callback()
def _flags_before_the_command(
    version: bool = Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass


def main() -> None:
    tune_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stderr = Unbreakable(sys.stderr)
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    # On Windows, Typer would expand patterns and prompts too. See `flags.expanded_paths`.
    app(prog_name="rnnlm", windows_expand_args=False)
