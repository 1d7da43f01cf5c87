"""`rnnlm train`"""

from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import duration, figure, print_json, print_rows, say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.errors import quoted, some_of
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import TRAINING_GROUPS, Operating
from rnnlm_cli.storage.record import Summary


@flags.command(*TRAINING_GROUPS, first=("time", "max_size", "field", "label"))
def train(
    given: Given,
    display: Display,
    corpus: list[Path] | None = Argument(None, help="Text files or folders; - is standard input."),
    valid: flags.Valid = None,
    test: flags.Test = None,
    out: flags.Out = None,
    config_file: Path | None = Option(
        None,
        "--config",
        help="Settings in TOML. Flags outrank them.",
        rich_help_panel=Operating.__doc__,
    ),
    resume: bool = Option(False, "--resume", help="Continue an interrupted run."),
    init_from: Path | None = Option(
        None, help="Go on from this run: on its own text, or on new text."
    ),
    as_json: flags.Json = False,
) -> None:
    """Train a recurrent language model. Every setting is chosen for you unless you give it."""
    from rnnlm_cli.training.request import Request
    from rnnlm_cli.training.train import served_as_helper, train

    request = Request(corpus or [], given, valid, test, out, init_from, resume).configured(
        config_file
    )
    if served_as_helper(request):
        return
    with display:
        summary = train(request, display)
    show_summary(summary, as_json)


def show_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    part = "" if summary.valid_is_whole else ", a part of the text"
    covered = f"over {summary.valid_tokens:,} {summary.tokenizer} tokens{part}"
    rows = [
        ("run", summary.run, ""),
        ("valid perplexity", figure(summary.valid_perplexity), covered),
        ("tokens trained", f"{summary.tokens_trained:,}", f"in {duration(summary.seconds)}"),
    ]
    if summary.trigram_perplexity:
        rows.insert(2, ("trigram", figure(summary.trigram_perplexity), "a baseline, to compare"))
    if summary.mix_weight is not None:
        rows[2:2] = [
            ("recurrent part", figure(summary.recurrent_perplexity), "alone"),
            (
                "n-gram part",
                figure(summary.ngram_perplexity),
                f"alone; its weight is {summary.mix_weight:.2f}, fitted on this text",
            ),
        ]
    if summary.start_perplexity:
        rows.insert(1, ("before training", figure(summary.start_perplexity), "on the same tokens"))
    if summary.added_tokens:
        examples = ", ".join(map(repr, summary.added_examples))
        more = "..." * (summary.added_tokens > len(summary.added_examples))
        rows.append(("tokens added", f"{summary.added_tokens:,}", examples + more))
    if summary.labels:
        rows.append(("labels", f"{len(summary.labels):,}", some_of(summary.labels)))
    say("Done.", "bold green")
    print_rows(rows, "<<<")
    model = f"--model {quoted(summary.run)}"
    say(f'Next:\n  rnnlm eval {model}\n  rnnlm sample {model} --prompt "..."')
