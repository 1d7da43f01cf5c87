"""`rnnlm train` and `rnnlm ngram`, which end with the same summary."""

import math
import sys
from pathlib import Path

from rich.filesize import decimal
from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import duration, figure, print_json, print_rows, say
from rnnlm_cli.errors import quoted, some_of
from rnnlm_cli.settings.training import Masking, Reading, Settings, Tokenizing
from rnnlm_cli.storage.record import PACKED_FILE, Summary

_LITTLE_OF_THE_TEXT = 0.25

_NOT_FOR_NGRAMS = Settings.fields().keys() - (
    Reading.fields() | Masking.fields() | Tokenizing.fields()
)


@flags.command(first=("time", "epochs", "max_size", "cell", "field", "label"))
def train(
    settings: Settings,
    display: Display,
    corpus: list[Path] | None = Argument(None, help="Text files or folders; - is standard input."),
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: flags.Out = None,
    config_file: flags.Config = None,
    resume: bool = Option(False, "--resume", help="Continue an interrupted run."),
    init_from: Path | None = Option(
        None, metavar="RUN", help="Start from this model, on its own text or on new text."
    ),
    as_json: flags.Json = False,
) -> None:
    """Train a recurrent language model. Settings that you omit are chosen for you.

    rnnlm train corpus.txt --time 5m
    rnnlm train reviews.csv --field text --label stars
    rnnlm train notes.txt --init-from runs/corpus
    """
    if sys.stderr.isatty():  # the imports below take a moment
        display.note("Starting.")
    from rnnlm_cli.text.corpus.sources import Inputs
    from rnnlm_cli.training.train import served_as_helper, train

    settings = settings.configured(config_file)
    if served_as_helper():
        return
    with display:
        summary = train(
            Inputs(corpus or [], valid, test, init_from), settings, out, display, resume
        )
    _show_summary(summary, as_json)
    if settings.time:
        _say_if_time_was_short(summary)


@flags.command(without=_NOT_FOR_NGRAMS, seed="Chooses which text is held out.")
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
    _show_summary(summary, as_json)


def _say_if_time_was_short(summary: Summary) -> None:
    loses = (summary.valid_perplexity or 0) > (summary.trigram_perplexity or math.inf)
    if summary.epochs >= (1 if loses else _LITTLE_OF_THE_TEXT):
        return
    result = ", and the model is worse than a trigram" if loses else ""
    say(
        f"Training read only {_share_read(summary)}{result}. For a better model, close other "
        "programs that use the processor, and train again with a longer --time.",
        "yellow",
    )


def _share_read(summary: Summary) -> str:
    return f"{min(99, 100 * summary.epochs):.2g}% of the text"


def _show_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    say("Done.", "bold green")
    print_rows(_summary_rows(summary), "<<<")
    model = f"--model {quoted(summary.run)}"
    text = " TEXT" if summary.valid_perplexity is None else ""
    shared = Path(summary.run, PACKED_FILE)
    if summary.recited:
        places = "".join(f"\n  {place}" for place in summary.recited_places)
        remedy = "To keep them out, train again with --mask private."
        if any("parent run" in p or "the vocabulary" in p for p in summary.recited_places):
            remedy += " Do the same for a run that you gave to --init-from or --tokenizer."
        say(
            "Do not share this model, or a file that is made from it. It recites private strings "
            f"({summary.recited:,} in all):{places}\n{remedy}",
            "yellow",
        )
    elif shared.exists():
        say(
            f"To share the model, send only {shared}. It holds no held-out text and no paths, but "
            "it can write names and phrases from your text."
        )
    say(f'Next:\n  rnnlm eval{text} {model}\n  rnnlm sample {model} --prompt "..."')


def _summary_rows(summary: Summary) -> list[tuple[str, str, str]]:
    from rnnlm_cli.text.corpus.seen import is_training_figure

    rows = [("run", summary.run, "")]
    if summary.start_perplexity:
        rows.append(("before training", figure(summary.start_perplexity), "on the same tokens"))
    covered = f"over {summary.valid_tokens:,} {summary.tokenizer} tokens"
    if not summary.valid_is_whole:
        covered += ", a part of the text"
    if summary.valid_perplexity is None:
        rows.append(("valid perplexity", "n/a", "no text was held out"))
    elif is_training_figure(summary.trained_share):
        covered += f"; {summary.trained_share:.0%} of the validation text was trained on"
        rows.append(("training perplexity", figure(summary.valid_perplexity), covered))
    elif summary.trained_share is None and summary.start_perplexity:
        covered += ", which the parent may have been trained on"
        rows.append(("perplexity", figure(summary.valid_perplexity), covered))
    else:
        rows.append(("valid perplexity", figure(summary.valid_perplexity), covered))
    if summary.ngram_perplexity is not None:
        weight = f"its weight is {summary.mix_weight:.2f}"
        rows.append(("recurrent part", figure(summary.recurrent_perplexity), "alone"))
        rows.append(("n-gram part", figure(summary.ngram_perplexity), f"alone; {weight}"))
    if summary.trigram_perplexity:
        rows.append(("trigram", figure(summary.trigram_perplexity), "a baseline, to compare"))
    time = f"in {duration(summary.seconds)}"
    if summary.epochs < _LITTLE_OF_THE_TEXT:
        time += f"; that is {_share_read(summary)}"
    rows.append(("tokens trained", f"{summary.tokens_trained:,}", time))
    if summary.saved_bytes:
        rows.append(("size", decimal(summary.saved_bytes), f"{summary.parameters:,} parameters"))
    if summary.added_tokens:
        examples = ", ".join(map(repr, summary.added_examples))
        if summary.added_tokens > len(summary.added_examples):
            examples += "..."
        rows.append(("tokens added", f"{summary.added_tokens:,}", examples))
    if summary.labels:
        rows.append(("labels", f"{len(summary.labels):,}", some_of(summary.labels)))
    return rows
