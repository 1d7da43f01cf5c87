"""Two models interpolated token by token, and fitting the weight between them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids, log_softmax
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.models.interface import LanguageModel, State, TextScorer
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.ngram.table import ABSENT
from rnnlm_cli.text.corpus.seen import Hashes, contains, hashes_of
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

TUNING_TOKENS = 100_000
HALVES = (0, 1)
NEW = 2  # the fold of a token that was not fitted on

_OPENING_TOKENS = 32  # a sequence is known by these, since only a part may have been fitted on
_STRETCH_TOKENS = 64  # a long sequence is shared between the halves in such stretches
_CHANCE_OVERLAP = 0.1  # any two texts have a few sequences in common


class _View:
    """One model of a mixture, in the mixture's tokens. After fine-tuning, those may be more.

    The tokens that the model lacks, and <unk> itself, get equal shares of its <unk>.
    """

    def __init__(self, model: LanguageModel, tokenizer: Tokenizer) -> None:
        own = model.tokenizer
        self._model, self._never_predicted = model, tokenizer.never_predicted
        is_same = own is tokenizer or own.as_dict() == tokenizer.as_dict()
        ids = np.arange(len(own)) if is_same else tokenizer.ids_in(own)
        shared = ids == own.unk
        shared[self._never_predicted] = False
        self._log_shares = np.where(shared, -math.log(shared.sum()), 0).astype(np.float32)
        for label, token in tokenizer.labels.tokens.items():
            ids[token] = model.labels.tokens.get(label, own.start(model.mode))
        # PAD and ABSENT are -1, and so pick the last item. Each model has its own start without
        # <bos>, unless it has labels.
        self._targets = np.append(ids, PAD)
        self._inputs = np.append(ids, ABSENT if model.labels else model.start(bos=False))

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        log_probs, state = self._model.score(self._inputs[inputs], self._targets[targets], state)
        return log_probs + self._log_shares[targets], state

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, Floats, State]:
        own = self._inputs[inputs], self._targets[targets]
        log_probs, features, state = self._model.score_with_features(*own, state)
        return log_probs + self._log_shares[targets], features, state

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        """Log probabilities, not only logits."""
        logits, state = self._model.predict(self._inputs[inputs], state)
        return self._log_probs(logits), state

    def predict_with_features(self, inputs: Ids, state: State) -> tuple[Floats, Floats, State]:
        logits, features, state = self._model.predict_with_features(self._inputs[inputs], state)
        return self._log_probs(logits), features, state

    def _log_probs(self, logits: Floats) -> Floats:
        logits = logits.take(self._targets[:-1], axis=1) + self._log_shares
        logits[:, self._never_predicted] = IMPOSSIBLE
        return log_softmax(logits)

    def score_text(self, scorer: TextScorer, text: Encoded) -> Floats:
        starts = None if text.starts is None else self._inputs[text.starts]
        own = Encoded(self._targets[text.ids], text.lengths, text.oov, starts)
        return scorer(own) + self._log_shares[text.ids]

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        return self._model.matched_lengths(self._targets[ids], bos)


class Mixture(LanguageModel):
    """p = (1 − weight) × the first model's + weight × the second's, in the wider one's tokens."""

    mix_weight: float

    def __init__(self, first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> None:
        lacking = [label for label in first.labels if label not in second.labels.tokens]
        if second.labels and lacking:
            warn(f"The second model of the mixture has not learnt the labels {listed(lacking)}.")
        self.first, self.second, self.mix_weight = first, second, weight
        self.tokenizer = max(first.tokenizer, second.tokenizer, key=_predicted_tokens)
        self._first, self._second = _View(first, self.tokenizer), _View(second, self.tokenizer)
        self.mode, self.labels = first.mode, self.tokenizer.labels.shared_with(first.labels)
        self.paths = first.paths + second.paths
        # Reads the text that the weight was fitted on. It is needed only to score a whole text.
        self.read_fitted_text: Callable[[], Encoded] | None = None
        if first.order and second.order:
            self.order = max(first.order, second.order)
        # An n-gram model starts anew at every <eos>, so lines and a stream are alike to it.
        are_alike = second.order and not (first.mode.is_multiline or second.mode.is_multiline)
        if first.mode != second.mode and not are_alike:
            raise InputError(
                f"One has --sequence {first.mode} and the other --sequence {second.mode}."
            )

    @property
    def label_blind_share(self) -> float:
        first, second = (model.label_blind_share for model in (self.first, self.second))
        return (1 - self.mix_weight) * first + self.mix_weight * second

    def start(self, bos: bool = True, label: str | None = None) -> int:
        return super().start(label=label) if bos or self.labels else ABSENT

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        states = state or (None, None)
        first, first_state = self._first.score(inputs, targets, states[0])
        second, second_state = self._second.score(inputs, targets, states[1])
        log_probs = mixed(first, second, self.mix_weight)
        return np.where(targets == PAD, 0, log_probs), (first_state, second_state)

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, Floats, State]:
        states = state or (None, None)
        first, features, first_state = self._first.score_with_features(inputs, targets, states[0])
        second, second_state = self._second.score(inputs, targets, states[1])
        return mixed(first, second, self.mix_weight), features, (first_state, second_state)

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        states = state or (None, None)
        first, first_state = self._first.predict(inputs, states[0])
        second, second_state = self._second.predict(inputs, states[1])
        return mixed(first, second, self.mix_weight), (first_state, second_state)

    def predict_with_features(self, inputs: Ids, state: State) -> tuple[Floats, Floats, State]:
        states = state or (None, None)
        first, features, first_state = self._first.predict_with_features(inputs, states[0])
        second, second_state = self._second.predict(inputs, states[1])
        return mixed(first, second, self.mix_weight), features, (first_state, second_state)

    def select(self, state: State, columns: Ids | slice) -> State:
        return self.first.select(state[0], columns), self.second.select(state[1], columns)

    def join(self, states: Sequence[State]) -> State:
        first, second = zip(*states, strict=True)
        return self.first.join(first), self.second.join(second)

    def empty_state(self) -> State:
        return self.first.empty_state(), self.second.empty_state()

    def fingerprint(self) -> int:
        return self.first.fingerprint() * 2**32 + self.second.fingerprint()

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        return np.maximum(
            self._first.matched_lengths(ids, bos), self._second.matched_lengths(ids, bos)
        )

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        scorers = self.first.text_scorer(adapted), self.second.text_scorer()

        def score(text: Encoded) -> Floats:
            text = self.started(text)
            first = self._first.score_text(scorers[0], text)
            second = self._second.score_text(scorers[1], text)
            in_fold = self._folds.of(text) if self.read_fitted_text else None
            if in_fold is None:
                return mixed(first, second, self.mix_weight)
            weights = np.where(in_fold == NEW, self.mix_weight, self._weights_by_fold[in_fold])
            return mixed(first, second, weights)

        return score

    def fit_weight(self) -> None:
        self.mix_weight = float(self._weights_by_fold[NEW])

    @cached_property
    def _fitted_text(self) -> Encoded:
        assert self.read_fitted_text
        return self.started(self.read_fitted_text())

    @cached_property
    def _folds(self) -> "Folds":
        return Folds(self._fitted_text)

    @cached_property
    def _weights_by_fold(self) -> Floats:
        text = self._fitted_text
        first = self._first.score_text(self.first.text_scorer(), text)
        second = self._second.score_text(self.second.text_scorer(), text)
        return weights_by_fold(first, second, self._folds.of(text))


def _predicted_tokens(tokenizer: Tokenizer) -> int:
    return len(tokenizer) - len(tokenizer.never_predicted)


def leading_network(model: LanguageModel) -> RecurrentModel | None:
    """The recurrent model that `model` is, or that comes first in its mixture with all tokens."""
    while isinstance(model, Mixture) and model.first.tokenizer is model.tokenizer:
        model = model.first
    return model if isinstance(model, RecurrentModel) else None


def mixed(first: Floats, second: Floats, weight: float | Floats) -> Floats:
    """`weight` is that of the second: one for all tokens, or one for each."""
    if not isinstance(weight, np.ndarray) and weight in (0, 1):
        return second if weight else first
    with np.errstate(divide="ignore"):
        log_weights = np.log(np.array([1 - weight, weight])).astype(np.result_type(first, second))
    return np.logaddexp(first + log_weights[0], second + log_weights[1])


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


class Folds:
    """Cross-fitting: no token is scored with a weight or a setting that was fitted on it.

    The text that something is fitted on is cut into two halves. If that same text is then scored,
    each half gets what was fitted on the other. Sequences are known by their tokens.
    """

    def __init__(self, fitted_on: Encoded) -> None:
        self._known = np.sort(_opening_hashes(fitted_on))

    def of(self, text: Encoded) -> Ids | None:
        """0, 1 or NEW for each token. None if the text is not the one that was fitted on."""
        hashes = _opening_hashes(text)
        was_fitted = contains(self._known, hashes).repeat(text.lengths)
        if was_fitted.mean() <= _CHANCE_OVERLAP:
            return None
        halves = (hashes.repeat(text.lengths) + _places(text) // _STRETCH_TOKENS) % 2
        return np.where(was_fitted, halves, NEW)


def _places(text: Encoded) -> Ids:
    """Of each token in its sequence."""
    starts = text.lengths.cumsum() - text.lengths
    return np.arange(len(text.ids)) - starts.repeat(text.lengths)


def _opening_hashes(text: Encoded) -> Hashes:
    kept = _places(text) < _OPENING_TOKENS
    lengths = text.lengths.clip(max=_OPENING_TOKENS)
    return hashes_of(Encoded(text.ids[kept], lengths, text.oov[kept]))
