"""`eval --cache` and `eval --dynamic`: a scorer that learns from the text it has scored."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.adaptive.cache import Cache
from rnnlm_cli.inference.adaptive.dynamic import Dynamic
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.scoring import TextScorer
from rnnlm_cli.models.texts import text_to_fit
from rnnlm_cli.settings.group import Given


class Adapted(NamedTuple):
    scorer: TextScorer
    settings: dict[str, Any]
    fitted_on: Path


def adapt(model: LanguageModel, run: Path, method: str, given: Given, watcher: Watcher) -> Adapted:
    network = leading_network(model)
    if not network:
        problem = "--part ngram leaves it out" if "part" in given else f"{run} is not one"
        if not model.order:
            problem = "here it has fewer tokens than the model of --mix; swap the two"
        raise InputError(f"--{method} needs a recurrent model as --model, and {problem}.")
    if (model.mix_weight or 0) > 0.9:
        warn(
            f"--{method} changes only the recurrent model, which has just "
            f"{1 - (model.mix_weight or 0):.0%} of the mixture. --mix-weight changes that."
        )
    kind = Cache if method == "cache" else Dynamic
    source, text = text_to_fit(model, run, given, kind.TUNING_TOKENS)
    note = f"Tuning --{method} on {source}."
    if "fit_on" not in given:
        note += " --fit-on chooses another text."
    watcher.note(note)
    scorer = kind.tuned(network, model.started(text))
    return Adapted(scorer, dataclasses.asdict(scorer.settings), source)
