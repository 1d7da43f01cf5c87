"""`eval --cache` and `eval --dynamic`: a scorer that learns from the text it has scored."""

import dataclasses
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.adaptive.cache import Cache
from rnnlm_cli.inference.adaptive.dynamic import Dynamic
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import validation_text
from rnnlm_cli.models.scoring import TextScorer


def adaptive_scorer(
    model: LanguageModel, run: Path, method: str
) -> tuple[TextScorer, dict[str, Any]]:
    """The scorer, tuned on the run's validation text, and the settings that it found."""
    if not model.recurrent:
        raise InputError(f"--{method} needs a recurrent model as --model, and {run} is not one.")
    kind = Cache if method == "cache" else Dynamic
    scorer = kind.tuned(model.recurrent, validation_text(model, run, kind.TUNING_TOKENS))
    return scorer, dataclasses.asdict(scorer.settings)
