"""`rnnlm select`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.output import print_json, show
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import InputError, some_of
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
    from rnnlm_cli.storage.folders import require_safe_output
    from rnnlm_cli.text.readers import STDIN, chosen_files, expand

    if out == STDIN:
        raise InputError("select cannot write to standard output. Give --out a file.")
    require_safe_output(out, expand([*pool, like]))
    files = dict.fromkeys(chosen_files([*pool, like], reading, display.note))
    like_files = [file for file in expand([like]) if file in files]
    # The wanted text would be the best match for itself, and is often kept beside the pool.
    wanted = {file.resolve() for file in like_files}
    pool_files = [file for file in files if file.resolve() not in wanted]
    if not pool_files:
        raise InputError("The pool is the text of --like itself. Name other text to choose from.")
    display.note(f"The wanted text: {some_of(like_files)}. The pool: {some_of(pool_files)}.")
    with display:
        selection = select(pool_files, like_files, options, out, reading, display)
    if as_json:
        print_json(selection._asdict())
    else:
        show(f"Kept {selection.kept:,} of {selection.read:,} in {out}.")
