"""Two models interpolated token by token."""

import math
from collections.abc import Sequence

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids, log_softmax
from rnnlm_cli.errors import InputError
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import ScoreFunction, State, TextScorer
from rnnlm_cli.ngram.table import ABSENT
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

TUNING_TOKENS = 100_000


class Mixture(LanguageModel):
    """p = (1 − weight) × the first model's + weight × the second's, in the first one's tokens."""

    mix_weight: float

    def __init__(self, first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> None:
        self.first, self.second, self.mix_weight = first, second, weight
        self.tokenizer, self.sequence = first.tokenizer, first.sequence
        self.paths = first.paths + second.paths
        self.order = first.order and second.order and max(first.order, second.order)
        self._second_ids = _matching_ids(first.tokenizer, second.tokenizer)
        # An n-gram model starts anew at every <eos>, so lines and a stream are alike to it.
        modes = {first.sequence, second.sequence}
        if len(modes) > 1 and ("paragraph" in modes or not second.order):
            raise InputError(
                f"One has --sequence {first.sequence} and the other --sequence {second.sequence}."
            )

    @property
    def recurrent(self) -> RecurrentModel | None:
        return self.first.recurrent

    def start(self, bos: bool = True) -> int:
        return super().start() if bos else ABSENT

    def _inputs(self, inputs: Ids) -> tuple[Ids, Ids]:
        """Each model's own. Each has its own way to start without <bos>."""
        return (
            np.where(inputs == ABSENT, self.first.start(False), inputs),
            np.where(inputs == ABSENT, self.second.start(False), self._second_ids[inputs]),
        )

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        second = self.second.matched_lengths(self._second_ids[ids], bos)
        return np.maximum(self.first.matched_lengths(ids, bos), second)

    def fit_weight(self, text: Encoded) -> None:
        first, second = self.first.text_scorer()(text), self.second.text_scorer()(self._other(text))
        self.mix_weight = likeliest_weight(first, second)

    def mix(self, first: Floats, second: Floats) -> Floats:
        return mixed(first, second, self.mix_weight)

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        first, second = self.first.text_scorer(adapted), self.second.text_scorer()
        return lambda text: self.mix(first(text), second(self._other(text)))

    def _other(self, text: Encoded) -> Encoded:
        return Encoded(self._second_ids[text.ids], text.lengths, text.oov)

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._score((self.first.score, self.second.score), inputs, targets, state)

    def step(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._score((self.first.step, self.second.step), inputs, targets, state)

    def _score(
        self, ways: Sequence[ScoreFunction], inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, State]:
        states, (own, other) = state or (None, None), self._inputs(inputs)
        first, first_state = ways[0](own, targets, states[0])
        wanted = np.where(targets == PAD, PAD, self._second_ids[targets])
        second, second_state = ways[1](other, wanted, states[1])
        return np.where(targets == PAD, 0, self.mix(first, second)), (first_state, second_state)

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        states, (own, other) = state or (None, None), self._inputs(inputs)
        first, first_state = self.first.predict(own, states[0])
        second, second_state = self.second.predict(other, states[1])
        logits = self.mix(log_softmax(first), log_softmax(second)[:, self._second_ids])
        return logits, (first_state, second_state)

    def select(self, state: State, columns: Ids) -> State:
        return self.first.select(state[0], columns), self.second.select(state[1], columns)

    def join(self, states: Sequence[State]) -> State:
        first, second = zip(*states, strict=True)
        return self.first.join(first), self.second.join(second)

    def empty_state(self) -> State:
        return self.first.empty_state(), self.second.empty_state()

    def fingerprint(self) -> int:
        return self.first.fingerprint() * 2**32 + self.second.fingerprint()


def likeliest_weight(first: Floats, second: Floats) -> float:
    """Of the second model, from both models' log probabilities, by expectation-maximisation."""
    ratio, weight = np.exp((first - second).clip(max=300)), 0.5
    for _ in range(200):
        weight = float(np.mean(weight / (weight + (1 - weight) * ratio)))
    return weight


def mixed(first: Floats, second: Floats, weight: float) -> Floats:
    if weight in (0, 1):
        return second if weight else first
    return np.logaddexp(first + math.log(1 - weight), second + math.log(weight))


def _matching_ids(first: Tokenizer, second: Tokenizer) -> Ids:
    """The second tokenizer's id for each of the first one's. An ARPA file has its own order."""
    if first.as_dict() == second.as_dict():
        return np.arange(len(first))
    names = [_names(first), _names(second)]
    if first.kind == second.kind != "bpe" and set(names[0]) == set(names[1]):
        ids = {name: id_ for id_, name in enumerate(names[1])}
        return np.array([ids[name] for name in names[0]])
    raise InputError(
        f"Their tokens differ: {len(first):,} {first.kind} tokens against {len(second):,} "
        f"{second.kind} tokens."
    )


def _names(tokenizer: Tokenizer) -> list[str]:
    roles = {tokenizer.unk: " unk", tokenizer.bos: " bos", tokenizer.eos: " eos"}
    return [roles.get(id_, token) for id_, token in enumerate(tokenizer.tokens)]
