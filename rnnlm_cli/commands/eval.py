"""`rnnlm eval`"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import figure, print_json, print_rows, show
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Using

if TYPE_CHECKING:
    from rnnlm_cli.inference.evaluate import Evaluation


@flags.command()
def eval_command(
    using: Using,
    display: Display,
    text: flags.Texts = None,
    model: flags.Model = None,
    cache: flags.Cache = False,
    dynamic: bool = Option(False, "--dynamic", help="Learn from the text already scored."),
    pairs: str = Option(
        "", metavar="GOOD,BAD", help="How often the field GOOD scores higher than the field BAD."
    ),
    as_json: flags.Json = False,
) -> None:
    """Measure a model's exact perplexity on a text.

    rnnlm eval
    rnnlm eval test.txt --model runs/corpus --cache
    """
    from rnnlm_cli.inference.evaluate import evaluate, warn_of_unknown_tokens
    from rnnlm_cli.models.loading import language_model_path, load_mixed
    from rnnlm_cli.models.texts import text_or_held_out
    from rnnlm_cli.storage.run import Run

    recalls = cache or bool(using.remember)
    if recalls and dynamic:
        named = "--cache" if cache else "--remember"
        raise InputError(f"{named} and --dynamic are two ways to adapt. Choose one.")
    if pairs and (recalls or dynamic or not text):
        raise InputError("--pairs needs a file of records, and a model that does not adapt.")
    method = "cache" if recalls else "dynamic" if dynamic else None
    with display:
        path = language_model_path(model, using, display, needs_network=dynamic)
        files, reading = text_or_held_out(text, using, path, display)
        loaded = load_mixed(path, using, display, adapts=dynamic, cache=cache)
        if pairs:
            from rnnlm_cli.inference.score_files import judge_pairs

            judged = judge_pairs(loaded, files, reading, flags.as_utf8(pairs))
            if as_json:
                return print_json(judged._asdict())
            return show(
                f"The model prefers the first in {judged.accuracy:.1%} of {judged.pairs:,} pairs."
            )
        scorer = None
        tuned: dict[str, Any] | None = {"remember": list(using.remember)} if recalls else None
        fitted_on = loaded.fitted_on
        if dynamic:
            from rnnlm_cli.inference.dynamic import adapt

            scorer, tuned, fitted_on = adapt(loaded, path, using, display)
        note = display.note if text else None
        blocks = loaded.read_texts(files, reading, note=note)
        result = evaluate(loaded, display.counting("Scoring", blocks), scorer)
        warn_of_unknown_tokens(result)
    if as_json:
        extras = {"adaptive": method, "adaptive_settings": tuned, "mix_weight": loaded.mix_weight}
        extras |= loaded.labels.column()
        extras["fitted_on"] = str(fitted_on) if fitted_on else None
        print_json(dataclasses.asdict(result) | extras)
        return
    is_doubtful = not text and (using.mix or not Run.open(path).is_held_out)
    if is_doubtful and result.trained_share is None:
        show("This may be a training figure: it is not known what all of the model was trained on.")
    if recalls:
        recalled = " and ".join([*using.remember, "the text so far"])
        show(f"Adaptive result (it recalls {recalled}). Compare it only with other adaptive ones.")
    elif tuned:
        settings = ", ".join(f"{name} {value:g}" for name, value in tuned.items())
        show(f"Adaptive result ({method}: {settings}). Compare it only with other adaptive ones.")
    _show(result, loaded.tokenizer.kind)


def _show(result: "Evaluation", tokenizer: str) -> None:
    nats = result.cross_entropy_bits * math.log(2)
    across = "comparable across tokenizers"
    word = result.word_perplexity
    tokens = f"{tokenizer} tokens, with an <eos> for each of {result.sequences:,} sequences"
    name = "perplexity"
    if result.is_training_figure:
        name = "training perplexity"
        share = f"{result.trained_share:.0%} of this text's sequences"
        show(f"This is a training figure, not a held-out one: {share} were trained on.")
    rows = [
        (name, figure(result.perplexity), "comparable only with the same tokenizer"),
        ("without OOV", figure(result.perplexity_without_oov), "leaving out unknown tokens"),
        ("cross-entropy", figure(result.cross_entropy_bits), f"bits per token ({nats:.3f} nats)"),
        ("bits per character", figure(result.bits_per_character), across),
        ("word perplexity", figure(word), across if word else "the text has no spaces"),
        ("log10 probability", figure(result.log10_prob), ""),
        ("tokens", f"{result.tokens:,}", tokens),
        ("out of vocabulary", f"{result.oov:,}", ""),
    ]
    print_rows(rows, "<><")
