"""`rnnlm select`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json, show
from rnnlm_cli.settings.inference import Selecting
from rnnlm_cli.settings.training import Reading


@flags.command(first=["keep"])
def select(
    options: Selecting,
    reading: Reading,
    display: Display,
    pool: list[Path] = Argument(help="Files or folders to choose from; - is standard input."),
    like: Path = Option(..., metavar="FILE", help="A text of the kind that you want."),
    out: Path = Option(..., metavar="FILE", help="Write what is kept here, in the pool's format."),
    as_json: flags.Json = False,
) -> None:
    """Keep the lines or records that are most like a small text.

    rnnlm select pool.jsonl --like mine.txt --keep 10% --out kept.jsonl
    """
    from rnnlm_cli.selection.select import select

    with display:
        selection = select(pool, like, options, out, reading, display)
    if as_json:
        print_json(selection._asdict())
    else:
        show(f"Kept {selection.kept:,} of {selection.read:,} in {out}.")
