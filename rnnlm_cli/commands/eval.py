"""`rnnlm eval`"""

import dataclasses
import math
from typing import TYPE_CHECKING, Annotated

import typer

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import figure, print_json, print_rows
from rnnlm_cli.config import Given, Mixing, Reading, Running
from rnnlm_cli.errors import InputError

if TYPE_CHECKING:
    from rnnlm_cli.inference.evaluate import Evaluation


@flags.command(Mixing, Reading, Running)
def eval_command(
    given: Given,
    text: flags.Texts = None,
    model: flags.Model = None,
    cache: Annotated[
        bool, typer.Option("--cache", help="Adaptive: favour tokens that came up recently.")
    ] = False,
    dynamic: Annotated[
        bool, typer.Option("--dynamic", help="Adaptive: learn from the text already scored.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Measure a model's exact perplexity on a text."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.inference.evaluate import evaluate, read_texts
    from rnnlm_cli.inference.load import load_mixed, model_path, text_or_held_out
    from rnnlm_cli.inference.mixture import Mixture
    from rnnlm_cli.text.readers import expand

    if cache and dynamic:
        raise InputError("--cache and --dynamic are two ways to adapt. Choose one.")
    method = "cache" if cache else "dynamic" if dynamic else None
    with Display() as display:
        path = model_path(model, display)
        files, reading = text_or_held_out(text, Reading.among(given), path, display)
        files = expand(files)
        loaded = load_mixed(path, given, display)
        scorer, tuned = None, None
        if method:
            from rnnlm_cli.inference.adapt import adaptive_scorer

            display.note(f"Tuning --{method} on the run's validation text.")
            scorer, tuned = adaptive_scorer(loaded, path, method)
        blocks = display.counting("Scoring", read_texts(files, reading, loaded.sequence))
        result = evaluate(loaded, blocks, scorer)
        if result.unk_tokens:
            display.warn(
                f"{result.unk_tokens:,} tokens ({result.unk_tokens / result.tokens:.2%}) were read "
                "as <unk>, which flatters bits per character and word perplexity."
            )
    if as_json:
        weight = loaded.weight if isinstance(loaded, Mixture) else None
        extras = {"adaptive": method, "adaptive_settings": tuned, "mix_weight": weight}
        print_json(dataclasses.asdict(result) | extras)
        return
    if tuned:
        settings = ", ".join(f"{name} {value:g}" for name, value in tuned.items())
        print(f"Adaptive result ({method}: {settings}). Compare it only with other adaptive ones.")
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
