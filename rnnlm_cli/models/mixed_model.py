"""Two models interpolated token by token."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids, log_softmax
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.models.folds import HALVES, NEW, Folds
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import ScoreFunction, State, TextScorer
from rnnlm_cli.models.widened import Widened
from rnnlm_cli.ngram.table import ABSENT
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.sequences import MULTILINE
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

TUNING_TOKENS = 100_000


class Mixture(LanguageModel):
    """p = (1 − weight) × the first model's + weight × the second's, in the wider one's tokens."""

    mix_weight: float

    def __init__(self, first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> None:
        lacking = [label for label in first.labels if label not in second.labels]
        if second.labels and lacking:
            warn(f"The second model of the mixture has not learnt the labels {listed(lacking)}.")
        if _predicted_tokens(first) < _predicted_tokens(second):
            first = Widened(first, second.tokenizer)
        elif first.tokenizer.as_dict() != second.tokenizer.as_dict():
            second = Widened(second, first.tokenizer)
        self.first, self.second, self.mix_weight = first, second, weight
        self.tokenizer, self.sequence, self.label = first.tokenizer, first.sequence, first.label
        self.paths = first.paths + second.paths
        # Reads the text that the weight was fitted on. It is needed only to score a whole text.
        self.read_fitted_text: Callable[[], Encoded] | None = None
        if first.order and second.order:
            self.order = max(first.order, second.order)
        # An n-gram model starts anew at every <eos>, so lines and a stream are alike to it.
        modes = {first.sequence, second.sequence}
        if len(modes) > 1 and (modes.intersection(MULTILINE) or not second.order):
            raise InputError(
                f"One has --sequence {first.sequence} and the other --sequence {second.sequence}."
            )

    @property
    def labels(self) -> Mapping[str, Sequence[int]]:
        return self.first.labels

    @property
    def label_blind_share(self) -> float:
        first, second = (model.label_blind_share for model in (self.first, self.second))
        return (1 - self.mix_weight) * first + self.mix_weight * second

    def start(self, bos: bool = True) -> int:
        return super().start() if bos or self.labels else ABSENT

    def _inputs(self, inputs: Ids) -> list[Ids]:
        """Each model's own. Each has its own way to start without <bos>."""
        bare = inputs == ABSENT
        if not bare.any():
            return [inputs, inputs]
        return [np.where(bare, model.start(False), inputs) for model in (self.first, self.second)]

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        return np.maximum(
            self.first.matched_lengths(ids, bos), self.second.matched_lengths(ids, bos)
        )

    def fit_weight(self) -> None:
        self.mix_weight = float(self._weights_by_fold[NEW])

    @cached_property
    def _fitted_text(self) -> Encoded:
        assert self.read_fitted_text
        return self.started(self.read_fitted_text())

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self._fitted_text)

    @cached_property
    def _weights_by_fold(self) -> Floats:
        text = self._fitted_text
        first, second = (model.text_scorer()(text) for model in (self.first, self.second))
        return weights_by_fold(first, second, self._folds.of(text))

    def mix(self, first: Floats, second: Floats) -> Floats:
        return mixed(first, second, self.mix_weight)

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        first, second = self.first.text_scorer(adapted), self.second.text_scorer()

        def score(text: Encoded) -> Floats:
            text = self.started(text)
            in_fold = self._folds.of(text) if self.read_fitted_text else None
            if in_fold is None:
                return self.mix(first(text), second(text))
            weights = np.where(in_fold == NEW, self.mix_weight, self._weights_by_fold[in_fold])
            return mixed(first(text), second(text), weights)

        return score

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._score((self.first.score, self.second.score), inputs, targets, state)

    def step(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._score((self.first.step, self.second.step), inputs, targets, state)

    def _score(
        self, ways: Sequence[ScoreFunction], inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, State]:
        states = state or (None, None)
        own, other = self._inputs(inputs)
        first, first_state = ways[0](own, targets, states[0])
        second, second_state = ways[1](other, targets, states[1])
        return np.where(targets == PAD, 0, self.mix(first, second)), (first_state, second_state)

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        states = state or (None, None)
        own, other = self._inputs(inputs)
        first, first_state = self.first.predict(own, states[0])
        second, second_state = self.second.predict(other, states[1])
        logits = self.mix(log_softmax(first), log_softmax(second))
        return logits, (first_state, second_state)

    def select(self, state: State, columns: Ids | slice) -> State:
        return self.first.select(state[0], columns), self.second.select(state[1], columns)

    def join(self, states: Sequence[State]) -> State:
        first, second = zip(*states, strict=True)
        return self.first.join(first), self.second.join(second)

    def empty_state(self) -> State:
        return self.first.empty_state(), self.second.empty_state()

    def fingerprint(self) -> int:
        return self.first.fingerprint() * 2**32 + self.second.fingerprint()


def _predicted_tokens(model: LanguageModel) -> int:
    return len(model.tokenizer) - len(model.tokenizer.never_predicted)


def leading_network(model: LanguageModel) -> RecurrentModel | None:
    """The recurrent model that `model` is, or that comes first in its mixture."""
    while isinstance(model, Mixture):
        model = model.first
    return model if isinstance(model, RecurrentModel) else None


def likeliest_weight(first: Floats, second: Floats) -> float:
    """Of the second model, from both models' log probabilities, by expectation-maximisation."""
    ratio = np.exp((first - second).clip(max=300))
    weight = 0.5
    for _ in range(200 if len(ratio) else 0):
        weight = float(np.mean(weight / (weight + (1 - weight) * ratio)))
    return weight


def weights_by_fold(first: Floats, second: Floats, in_fold: Ids | None) -> Floats:
    """For each half of a text, the weight that the other half gives; and last, that of both."""
    others = [in_fold != half for half in HALVES]
    by_half = [likeliest_weight(first[other], second[other]) for other in others]
    return np.array([*by_half, likeliest_weight(first, second)])


def mixed(first: Floats, second: Floats, weight: float | Floats) -> Floats:
    """`weight` is that of the second: one for all tokens, or one for each."""
    if not isinstance(weight, np.ndarray) and weight in (0, 1):
        return second if weight else first
    with np.errstate(divide="ignore"):
        log_weights = np.log(np.array([1 - weight, weight])).astype(np.result_type(first, second))
    return np.logaddexp(first + log_weights[0], second + log_weights[1])
