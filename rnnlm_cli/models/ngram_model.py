"""An n-gram table behind the model interface."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.models.interface import LanguageModel, State, TextScorer
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.ngram.table import ABSENT, Table
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


class NgramModel(LanguageModel):
    """The state is the last `[order - 1, batch]` inputs. Every <eos> starts a new sentence.

    It is a model of all labels together, and so has none.
    """

    def __init__(
        self, table: Table, tokenizer: Tokenizer, sequence: str, from_run: bool = False
    ) -> None:
        self.table, self.tokenizer, self.mode = table, tokenizer, Mode(sequence)
        self.order = table.order
        self.scores_spellings = from_run

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        contexts, state = self._contexts(inputs, state)
        log10_probs, _ = self.table.score(contexts, targets)
        return np.where(targets == PAD, 0, log10_probs * math.log(10)), state

    def start(self, bos: bool = True, label: str | None = None) -> int:
        return self.tokenizer.start(self.mode) if bos else ABSENT

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        """Since every <eos> starts anew, sequences need no columns of their own."""
        return lambda text: self._in_one_column(text.ids, True)[0] * math.log(10)

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        return self._in_one_column(ids, bos)[1]

    def _in_one_column(self, ids: Ids, bos: bool) -> list[Any]:
        contexts, _ = self._contexts(np.append(self.start(bos), ids[:-1])[:, None], None)
        return [column[:, 0] for column in self.table.score(contexts, ids[:, None])]

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        contexts, state = self._contexts(inputs, state)
        histories = ([int(c[-1, column]) for c in contexts] for column in range(inputs.shape[1]))
        logits = np.stack([self.table.distribution(h)[:-1] for h in histories]) * math.log(10)
        logits[:, self.tokenizer.never_predicted] = IMPOSSIBLE
        return logits, state

    def select(self, state: State, columns: Ids | slice) -> State:
        return state[:, columns]

    def join(self, states: Sequence[State]) -> State:
        return np.concatenate(states, axis=1)

    def empty_state(self) -> State:
        return np.full((self.order - 1, 1), ABSENT)

    def fingerprint(self) -> int:
        return zlib.crc32(self.table.levels[0].log10_probs.tobytes(), self.order)

    def _contexts(self, inputs: Ids, state: State) -> tuple[list[Ids], State]:
        """For each order below the top, the index of the n-gram that ends at each input."""
        table = self.table
        start = len(self.tokenizer)  # the table's id for <s>
        kept = table.order - 1
        if state is None:
            state = self.empty_state().repeat(inputs.shape[1], axis=1)
        opens = (inputs == self.tokenizer.bos) | (inputs == self.tokenizer.eos)
        history = np.concatenate([state, np.where(opens, start, inputs)])
        contexts = [history] if kept else []
        for level in table.levels[1:-1]:
            contexts.append(
                level.find(contexts[-1][:-1], history[len(contexts) :], table.vocab_size)
            )
        return [context[-len(inputs) :] for context in contexts], history[len(history) - kept :]
