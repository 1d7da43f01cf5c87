"""`rnnlm ngram`"""

from pathlib import Path
from typing import Annotated

import typer

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.train import show_summary
from rnnlm_cli.config import Given, Reading, Tokenizing


@flags.command(Tokenizing, Reading)
def ngram(
    given: Given,
    corpus: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.")],
    order: Annotated[int, typer.Option(min=1, max=6, help="Tokens in the longest n-gram.")] = 3,
    arpa: Annotated[
        Path | None, typer.Option(help="Also write the model to this ARPA file.")
    ] = None,
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Estimate a Kneser-Ney n-gram model: the baseline to beat, or to mix with."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.text.split import Sources
    from rnnlm_cli.training.ngram import train_ngram

    sources = Sources.find(corpus, valid, test)
    with Display() as display:
        summary = train_ngram(
            sources, corpus[0], out, given, order, arpa, display, flags.PROCESS_STARTED
        )
    show_summary(summary, as_json)
