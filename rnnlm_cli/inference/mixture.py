"""Two models interpolated token by token."""

import math

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.model import Floats, LanguageModel, State, log_softmax
from rnnlm_cli.inference.ngram import NgramModel
from rnnlm_cli.inference.scoring import text_scorer
from rnnlm_cli.text.store import PAD
from rnnlm_cli.text.tokenizer import Encoded, Ids, Tokenizer

TUNING_TOKENS = 100_000


class Mixture:
    """p = (1 − weight) × the first model's + weight × the second's, in the first one's tokens."""

    def __init__(self, first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> None:
        self.first, self.second, self.weight = first, second, weight
        self.tokenizer, self.sequence = first.tokenizer, first.sequence
        self._second_ids = _matching_ids(first.tokenizer, second.tokenizer)
        # An n-gram model starts anew at every <eos>, so lines and a stream are alike to it.
        modes = {first.sequence, second.sequence}
        if len(modes) > 1 and ("paragraph" in modes or not isinstance(second, NgramModel)):
            raise InputError(
                f"One model reads each {first.sequence} and the other each {second.sequence}."
            )

    def fit_weight(self, text: Encoded) -> None:
        """The likeliest weight for `text`, by expectation-maximisation."""
        first, second = (
            text_scorer(score, self.tokenizer, self.sequence)(text)
            for score in (self.first.score, self.score_second)
        )
        ratio = np.exp((first - second).clip(max=300))
        for _ in range(200):
            self.weight = float(np.mean(self.weight / (self.weight + (1 - self.weight) * ratio)))

    def mix(self, first: Floats, second: Floats) -> Floats:
        if self.weight in (0, 1):
            return second if self.weight else first
        return np.logaddexp(first + math.log(1 - self.weight), second + math.log(self.weight))

    def score_second(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        targets = np.where(targets == PAD, PAD, self._second_ids[targets])
        return self.second.score(self._second_ids[inputs], targets, state)

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        states = state or (None, None)
        first, first_state = self.first.score(inputs, targets, states[0])
        second, second_state = self.score_second(inputs, targets, states[1])
        return np.where(targets == PAD, 0, self.mix(first, second)), (first_state, second_state)

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        states = state or (None, None)
        first, first_state = self.first.predict(inputs, states[0])
        second, second_state = self.second.predict(self._second_ids[inputs], states[1])
        logits = self.mix(log_softmax(first), log_softmax(second)[:, self._second_ids])
        return logits, (first_state, second_state)

    def select(self, state: State, columns: Ids) -> State:
        return self.first.select(state[0], columns), self.second.select(state[1], columns)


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
