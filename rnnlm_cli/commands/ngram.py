"""`rnnlm ngram`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.commands.train import show_summary
from rnnlm_cli.settings.training import Masking, Reading, Settings, Tokenizing

_NOT_OFFERED = Settings.fields().keys() - (
    Reading.fields() | Masking.fields() | Tokenizing.fields()
)


@flags.command(without=_NOT_OFFERED, seed="Chooses which text is held out.")
def ngram(
    settings: Settings,
    display: Display,
    corpus: list[Path] = Argument(help="Files or folders; - is standard input."),
    order: int = Option(3, min=1, max=6, metavar="N", help="Tokens in the longest n-gram."),
    arpa: Path | None = Option(
        None, metavar="FILE", help="Also write the model to this ARPA file."
    ),
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Estimate a Kneser-Ney n-gram model. Use it as a baseline, or in a mixture.

    rnnlm ngram corpus.txt --order 5 --arpa corpus.arpa
    """
    from rnnlm_cli.text.corpus.sources import Inputs
    from rnnlm_cli.training.ngram_run import train_ngram

    with display:
        summary = train_ngram(Inputs(corpus, valid, test), settings, order, out, arpa, display)
    show_summary(summary, as_json)
