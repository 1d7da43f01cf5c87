"""`eval --cache` and `eval --dynamic`: a scorer that learns from the text it has scored."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.adaptive.cache import Cache
from rnnlm_cli.inference.adaptive.dynamic import Dynamic
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import HALVES, Folds, leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import TextScorer
from rnnlm_cli.models.texts import text_to_fit
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.text.tokenizers.tokenizer import Encoded


class Adapted(NamedTuple):
    scorer: TextScorer
    settings: dict[str, Any]
    fitted_on: Path


def adapt(model: LanguageModel, run: Path, method: str, using: Using, watcher: Watcher) -> Adapted:
    network = leading_network(model)
    if not network:
        problem = "--part ngram leaves it out" if using.part else f"{run} is not one"
        if not model.order:
            problem = "here it has fewer tokens than the model of --mix; swap the two"
        raise InputError(f"--{method} needs a recurrent model as --model, and {problem}.")
    if (model.mix_weight or 0) > 0.9:
        warn(
            f"--{method} changes only the recurrent model, which has just "
            f"{1 - (model.mix_weight or 0):.0%} of the mixture. --mix-weight changes that."
        )
    kind = Cache if method == "cache" else Dynamic
    source, text = text_to_fit(model, run, using, kind.TUNING_TOKENS)
    note = f"Tuning --{method} on {source}."
    if not using.fit_on:
        note += " --fit-on chooses another text."
    watcher.note(note)
    scorer = _CrossFitted(kind, network, model.started(text), watcher)
    return Adapted(scorer, dataclasses.asdict(scorer.usual.settings), source)


class _CrossFitted:
    """A TextScorer. If it meets the text that it was tuned on, see models/folds.py."""

    def __init__(
        self, kind: type[Cache | Dynamic], model: RecurrentModel, text: Encoded, watcher: Watcher
    ) -> None:
        self._kind, self._model, self._text, self._watcher = kind, model, text, watcher
        self._folds = Folds(text)
        self.usual = kind.tuned(model, text, np.ones(len(text.ids), bool))
        self._by_half: list[TextScorer] = []

    def __call__(self, text: Encoded) -> Floats:
        scores = self.usual(text)
        in_fold = self._folds.of(text)
        if in_fold is None:
            return scores
        if not self._by_half:
            self._watcher.note(
                "This is the text that was tuned on. So each half of it is scored with settings "
                "that are tuned on the other half."
            )
            self._by_half = [self._tuned_without(half) for half in HALVES]
        for half, scorer in zip(HALVES, self._by_half, strict=True):
            scores = np.where(in_fold == half, scorer(text), scores)
        return scores

    def _tuned_without(self, half: int) -> TextScorer:
        others = np.asarray(self._folds.of(self._text) != half)
        if not others.any():
            raise InputError(
                "This text is too short to be both tuned on and scored. Give another to --fit-on."
            )
        return self._kind.tuned(self._model, self._text, others)
