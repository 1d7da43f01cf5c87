"""`rnnlm eval`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import figure, print_json, print_rows
from rnnlm_cli.config import Given, Reading, Running

if TYPE_CHECKING:
    from rnnlm_cli.inference.evaluate import Evaluation


@flags.command(Reading, Running)
def eval_command(
    given: Given,
    text: Annotated[
        list[Path] | None,
        typer.Argument(help="Files, folders or -.", show_default="the run's test text"),
    ] = None,
    model: flags.Model = None,
    as_json: flags.Json = False,
) -> None:
    """Measure a model's exact perplexity on a text."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.inference.evaluate import evaluate, read_texts
    from rnnlm_cli.inference.load import load_model, model_path, text_or_held_out

    with Display() as display:
        path = model_path(model, display)
        loaded = load_model(path, given)
        files, reading = text_or_held_out(text, Reading.among(given), path, display)
        blocks = display.counting("Scoring", read_texts(files, reading, loaded.sequence))
        result = evaluate(loaded, blocks)
        if result.unk_tokens:
            display.warn(
                f"{result.unk_tokens:,} tokens ({result.unk_tokens / result.tokens:.2%}) were read "
                "as <unk>, which flatters bits per character and word perplexity."
            )
    if as_json:
        print_json(result)
    else:
        _show(result, loaded.tokenizer.kind)


def _show(result: "Evaluation", tokenizer: str) -> None:
    nats = result.cross_entropy_bits * math.log(2)
    across = "compares across tokenizers"
    rows = [
        (
            "perplexity",
            figure(result.perplexity),
            f"a {tokenizer} token; compares only within one tokenizer",
        ),
        ("without OOV", figure(result.perplexity_without_oov), ""),
        ("cross-entropy", figure(result.cross_entropy_bits), f"bits a token ({nats:.3f} nats)"),
        ("bits per character", figure(result.bits_per_character), across),
        (
            "word perplexity",
            figure(result.word_perplexity),
            across if result.word_perplexity else "the text has no spaces between words",
        ),
        ("log10 probability", figure(result.log10_prob), ""),
        (
            "tokens",
            f"{result.tokens:,}",
            f"with one <eos> for each of {result.sequences:,} sequences",
        ),
        ("out of vocabulary", f"{result.oov:,}", ""),
    ]
    print_rows(rows, "<><")
