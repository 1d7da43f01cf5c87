"""A model in the tokens of one that was fine-tuned from it, so that the two can be mixed."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import ScoreFunction, State, TextScorer
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.ngram.table import ABSENT
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer
from rnnlm_cli.text.tokenizers.subword_proto import without_origins
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer


class Widened(LanguageModel):
    """The tokens that the model lacks, and <unk> itself, get equal shares of its <unk>.

    It also serves a model that has the same tokens in another order, as an ARPA file does.
    """

    def __init__(self, model: LanguageModel, tokenizer: Tokenizer) -> None:
        own = model.tokenizer
        self._model, self.tokenizer, self.mode = model, tokenizer, model.mode
        self.order, self.paths, self.label = model.order, model.paths, model.label
        self._ids = np.append(_matching_ids(tokenizer, own), ABSENT)  # so -1 stays -1
        shared = self._ids[:-1] == own.unk
        shared[tokenizer.never_predicted] = False
        self._log_shares = np.where(shared, -math.log(shared.sum()), 0)
        for label, (token, _) in tokenizer.labels.items():
            self._ids[token] = model.labels.get(label, [own.start(model.mode)])[0]

    @property
    def labels(self) -> dict[str, Sequence[int]]:
        known = self._model.labels
        return {label: row for label, row in self.tokenizer.labels.items() if label in known}

    def start(self, bos: bool = True) -> int:
        return super().start() if bos or not self.order else ABSENT

    def _scored(
        self, way: ScoreFunction, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, State]:
        log_probs, state = way(self._ids[inputs], self._ids[targets], state)
        return log_probs + np.where(targets == PAD, 0, self._log_shares[targets]), state

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._scored(self._model.score, inputs, targets, state)

    def step(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self._scored(self._model.step, inputs, targets, state)

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        logits, state = self._model.predict(self._ids[inputs], state)
        logits = logits[:, self._ids[:-1]] + self._log_shares.astype(logits.dtype)
        logits[:, self.tokenizer.never_predicted] = IMPOSSIBLE
        return logits, state

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        scorer = self._model.text_scorer()

        def score(text: Encoded) -> Floats:
            starts = None if text.starts is None else self._ids[text.starts]
            own = dataclasses.replace(text, ids=self._ids[text.ids], starts=starts)
            return scorer(own) + self._log_shares[text.ids]

        return score

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        return self._model.matched_lengths(self._ids[ids], bos)

    def select(self, state: State, columns: Ids | slice) -> State:
        return self._model.select(state, columns)

    def join(self, states: Sequence[State]) -> State:
        return self._model.join(states)

    def empty_state(self) -> State:
        return self._model.empty_state()

    def fingerprint(self) -> int:
        return self._model.fingerprint()


def _matching_ids(wide: Tokenizer, narrow: Tokenizer) -> Ids:
    """The narrow tokenizer's id for each of the wide one's tokens, or else that of its <unk>."""
    names = _names(wide)
    ids = {name: id_ for id_, name in enumerate(_names(narrow))}
    cut_alike = wide.kind == narrow.kind and _subword_rules(wide) == _subword_rules(narrow)
    # Tokens are only ever added at the end. An ARPA file leaves out those that are never predicted.
    unlisted = {names[token] for token in wide.padding} - ids.keys()
    opening = [name for name in names if name not in unlisted][: len(ids)]
    if not cut_alike or set(opening) != ids.keys():
        raise InputError(
            f"Their tokens differ: {len(wide):,} {wide.kind} tokens against {len(narrow):,} "
            f"{narrow.kind} tokens."
        )
    return np.array([ids.get(name, narrow.unk) for name in names])


def _subword_rules(tokenizer: Tokenizer) -> bytes:
    return without_origins(tokenizer.model) if isinstance(tokenizer, SubwordTokenizer) else b""


def _names(tokenizer: Tokenizer) -> list[str]:
    roles = {tokenizer.unk: " unk", tokenizer.bos: " bos", tokenizer.eos: " eos"}
    return [roles.get(id_, token) for id_, token in enumerate(tokenizer.tokens)]
