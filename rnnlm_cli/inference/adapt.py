"""`eval --cache` and `eval --dynamic`: a scorer that learns from the text it has scored."""

import dataclasses
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference import cache, dynamic
from rnnlm_cli.inference.load import validation_text
from rnnlm_cli.inference.mixture import Mixture
from rnnlm_cli.inference.model import LanguageModel
from rnnlm_cli.inference.recurrent import RecurrentModel
from rnnlm_cli.inference.scoring import TextScorer, text_scorer


def adaptive_scorer(
    model: LanguageModel, run: Path, method: str
) -> tuple[TextScorer, dict[str, Any]]:
    """The scorer, tuned on the run's validation text, and the settings that it found."""
    recurrent = model.first if isinstance(model, Mixture) else model
    if not isinstance(recurrent, RecurrentModel):
        raise InputError(f"--{method} needs a recurrent model as --model, and {run} is not one.")
    scorer: cache.Cache | dynamic.Dynamic
    if method == "cache":
        scorer = cache.Cache.tuned(recurrent, validation_text(model, run, cache.TUNING_TOKENS))
    else:
        scorer = dynamic.Dynamic.tuned(
            recurrent, validation_text(model, run, dynamic.TUNING_TOKENS)
        )
    settings = dataclasses.asdict(scorer.settings)
    if isinstance(model, Mixture):
        second = text_scorer(model.score_second, model.tokenizer, model.sequence)
        return lambda text: model.mix(scorer(text), second(text)), settings
    return scorer, settings
