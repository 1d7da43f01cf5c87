"""`rnnlm train`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rnnlm_cli import config
from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import duration, figure, print_json, print_rows, say
from rnnlm_cli.storage.summary import Summary


@flags.command(
    config.Optimizing,
    config.Tokenizing,
    config.Shape,
    config.Regularising,
    config.Reading,
    config.Operating,
    config.Running,
)
def train(
    given: config.Given,
    corpus: Annotated[
        list[Path] | None, typer.Argument(help="Text files or folders; - is standard input.")
    ] = None,
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: flags.Out = None,
    config_file: Annotated[
        Path | None, typer.Option("--config", help="Settings in TOML. Flags outrank them.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    init_from: Annotated[Path | None, typer.Option(help="Fine-tune this run's model.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Train a recurrent language model. Every setting is chosen for you unless you give it."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.inference.evaluate import perplexity
    from rnnlm_cli.training.train import Request, served_as_helper, train

    request = Request(
        corpus=corpus or [],
        valid=valid,
        test=test,
        out=out,
        init_from=init_from,
        resume=resume,
        given=(config.read_config(config_file) if config_file else {}) | given,
    )
    if served_as_helper(request):
        return
    with Display("perplexity", perplexity) as display:
        summary = train(request, display, flags.PROCESS_STARTED)
    show_summary(summary, as_json)


def show_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    part = "" if summary.valid_is_whole else ", a part of the text"
    rows = [
        ("run", summary.run, ""),
        (
            "valid perplexity",
            figure(summary.valid_perplexity),
            f"over {summary.valid_tokens:,} {summary.tokenizer} tokens{part}",
        ),
        ("tokens trained", f"{summary.tokens_trained:,}", f"in {duration(summary.seconds)}"),
    ]
    if summary.trigram_perplexity:
        rows.insert(
            2, ("trigram", figure(summary.trigram_perplexity), "Kneser-Ney, the same tokens")
        )
    say("Done.", "bold green")
    print_rows(rows, "<<<")
    model = f"--model {shlex.quote(summary.run)}"
    say(f'Next:\n  rnnlm eval {model}\n  rnnlm sample {model} --prompt "..."')
