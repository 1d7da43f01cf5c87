"""Any model together with a memory, behind the model interface."""

import copy
import functools
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from rnnlm_cli.arrays import PAD, Floats, Ids, log_softmax
from rnnlm_cli.models.interface import LanguageModel, State, Stream, TextScorer, score_rows
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recall.evidence import (
    MOST_FRESH,
    Evidence,
    NetworkView,
    directions_of,
    shipped_gate,
)
from rnnlm_cli.models.recall.memory import (
    WINDOW,
    Entries,
    Memory,
    contexts_after,
    find_matches,
    notes_on,
    stacked,
)
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_PIECE = 4096  # tokens whose features are held at once
_BLOCKS_FOR_THREADS = 16
_MOST_COPIED_NATS = 20  # a few words
_GOES_ON_WITH_A_WORD = re.compile(rb"[A-Za-z0-9_\x80-\xdf]")  # the first byte of a token


class _Prediction(NamedTuple):
    """The next input is the token that it was about. That then enters the memory."""

    log_probs: Floats  # `[vocab]`, of the plain model
    plain_share: float
    contexts: Ids
    last_followers: Ids
    direction: Floats


class _Column(NamedTuple):
    memory: Memory
    prediction: _Prediction | None = None


class Block(NamedTuple):
    places: slice  # of some tokens in a text
    evidence: Callable[[], Evidence]  # for each of them. It is most of the work
    after: Memory


class _State(NamedTuple):
    plain: State
    columns: tuple[_Column, ...]


class RememberingModel(LanguageModel):
    """Each column of a batch starts from `memory`, and adds its own tokens to a copy of it.

    An <eos> among the inputs of `predict` starts a new sequence, in which the memory goes on.
    """

    recalls = True

    def __init__(self, plain: LanguageModel) -> None:
        self.plain = plain
        self.tokenizer, self.mode, self.labels = plain.tokenizer, plain.mode, plain.labels
        self.paths, self.scores_spellings = plain.paths, plain.scores_spellings
        self.mix_weight, self.fitted_on = plain.mix_weight, plain.fitted_on
        network = leading_network(plain)
        self._network = NetworkView(network.stepper) if network else None
        self._threads = network.running.threads if network else 1
        width = network.stepper.output_weight.shape[1] if network else 0
        self.memory = Memory.empty(len(self.tokenizer), width)

    def with_memory_of(self, state: State) -> Self:
        other = copy.copy(self)
        other.memory = state.columns[0].memory
        return other

    def remembering(self, blocks: Iterable[list[str]]) -> Self:
        """A model that has also read those sequences. The plain one reads only their end."""
        memory, held = self.memory.settled(), np.zeros(0, np.int64)
        for block in blocks:
            ids = self.tokenizer.encode(block).ids
            held = np.append(held, ids[ids != self.tokenizer.unk])  # or any junk would gain
            older, held = held[:-WINDOW], held[-WINDOW:]
            for first in range(0, len(older), _PIECE):
                tokens = older[first : first + _PIECE]
                archive = memory.archive.plus_tokens(tokens, memory.contexts_of(tokens))
                memory = memory._replace(archive=archive)
        lengths = np.diff(np.flatnonzero(held == self.tokenizer.eos), prepend=-1)
        starts = np.full(len(lengths), self.start(label=self.labels.usual or None))
        text = Encoded(held, lengths, np.zeros(len(held), bool), starts)
        for tokens, scored in self.plain_scores(text) if len(held) else ():
            memory = self._having_read(memory, tokens, scored)
        other = copy.copy(self)
        other.memory = memory.settled()
        other.memory_mark = zlib.crc32(other.memory.archive.tokens.data).to_bytes(4)
        return other

    # Whole texts. The plain model scores them first, in any batches. The memory goes in order.

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        memory = self.memory
        stream = Stream(self._score_plainly, self.tokenizer.eos)

        def score(text: Encoded) -> Floats:
            nonlocal memory
            parts = []
            for tokens, scored in self.plain_scores(text, stream):
                log_probs, memory = self._mixed(memory, tokens, scored)
                parts.append(log_probs)
            return np.concatenate(parts)

        return score

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        plain_state, columns = self._with_inputs(inputs[0], state)
        scored, plain_state = self._score_plainly(inputs, targets, plain_state)
        log_probs = np.zeros(targets.shape)
        after = []
        for index, column in enumerate(columns):
            real = targets[:, index] != PAD, index
            log_probs[real], memory = self._mixed(column.memory, targets[real], scored[real])
            after.append(_Column(memory))
        return log_probs, _State(plain_state, tuple(after))

    def _score_plainly(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """For each target, its log probability and then the features that predicted it."""
        log_probs, features, state = self.plain.score_with_features(inputs, targets, state)
        parts = log_probs[..., None], self._usable(features)
        return np.concatenate(parts, axis=-1, dtype=np.float32), state

    def _usable(self, features: Floats) -> Floats:
        return features if self._network else features[..., :0]

    def plain_scores(
        self, text: Encoded, stream: Stream | None = None
    ) -> Iterator[tuple[Ids, Floats]]:
        """Some tokens at a time, with what `_score_plainly` gives for them."""
        score = self._score_plainly
        rows = text.runs(self.mode).rows(text.ids)
        pieces = np.cumsum([len(row) for row in rows]) // _PIECE
        for (_, is_long), group in itertools.groupby(
            zip(pieces, rows, self.starts(text), strict=False),
            lambda each: (each[0], len(each[1]) > _PIECE),
        ):
            _, some, starts = zip(*group, strict=True)
            if self.mode.restarts and not is_long:
                scored = score_rows(score, some, np.array(starts))
                yield np.concatenate(some), np.concatenate(scored)
                continue
            if self.mode.restarts or not stream:
                stream = Stream(score, starts[0])
            for tokens in np.split(some[0], range(_PIECE, len(some[0]), _PIECE)):
                yield tokens, stream.read(tokens)

    def blocks(self, memory: Memory, tokens: Ids, scored: Floats) -> Iterator[Block]:
        """The memory reads those tokens, some at a time."""
        for first in range(0, len(tokens), MOST_FRESH):
            some = slice(first, first + MOST_FRESH)
            new, log_probs, features = tokens[some], scored[some, 0], scored[some, 1:]
            if len(memory.fresh.tokens) + len(new) > MOST_FRESH:
                memory = memory.settled()
            archive, earlier = memory
            contexts = memory.contexts_of(new)
            no_notes = np.zeros((len(new), earlier.notes.shape[1]), np.float32)
            fresh = earlier.then(Entries(new, contexts, no_notes, directions_of(features)))
            batch = fresh.part(None)
            seen = len(earlier.tokens) + np.arange(len(new))
            matches = find_matches(archive, batch, seen, contexts)
            fresh.notes[seen] = notes_on(new, log_probs, matches.followers[..., 0])
            memory = Memory(archive, fresh)
            arguments = archive, batch, seen, matches, features, self._network
            yield Block(some, functools.partial(Evidence, *arguments), memory)

    def _having_read(self, memory: Memory, tokens: Ids, scored: Floats) -> Memory:
        for block in self.blocks(memory, tokens, scored):
            memory = block.after
        return memory

    def _mixed(self, memory: Memory, tokens: Ids, scored: Floats) -> tuple[Floats, Memory]:
        """The tokens' log probabilities with recall, and the memory after them."""
        log_probs = scored[:, 0].astype(np.float64)
        blocks = list(self.blocks(memory, tokens, scored))

        def mix(block: Block) -> None:
            evidence, some = block.evidence(), block.places
            shares = self._shares(evidence)
            recalled = np.vecdot(shares[:, 1:], evidence.probabilities(tokens[some]))
            with np.errstate(divide="ignore"):
                plain = np.log(shares[:, 0]) + log_probs[some]
                log_probs[some] = np.logaddexp(plain, np.log(recalled))

        if len(blocks) < _BLOCKS_FOR_THREADS:
            list(map(mix, blocks))
        else:
            with threadpool_limits(1, "blas"), ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(mix, blocks))
        return log_probs, blocks[-1].after if blocks else memory

    def _shares(self, evidence: Evidence) -> Floats:
        return shipped_gate(bool(self._network)).shares(evidence.gate_inputs, evidence.is_present)

    # One token at a time.

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        """Log probabilities, not only logits."""
        if len(inputs) > 1:
            state = state or self.join([self.empty_state()] * inputs.shape[1])
            pairs = enumerate(inputs.T)
            state = self.join([self._read(ids, self.select(state, [n])) for n, ids in pairs])
        plain_state, columns = self._with_inputs(inputs[-1], state)
        plain_inputs, plain_state = self.plain.restarted(inputs[-1], plain_state)
        plain, features, plain_state = self.plain.predict_with_features(
            plain_inputs[None], plain_state
        )
        features = self._usable(features)

        probs = np.exp(plain)
        by_archive: dict[int, list[int]] = {}  # the columns that share one are asked about together
        for index, column in enumerate(columns):
            by_archive.setdefault(id(column.memory.archive), []).append(index)
        for group in by_archive.values():
            memories = [columns[index].memory for index in group]
            archive, fresh = memories[0].archive, stacked([each.fresh for each in memories])
            seen = np.array([len(each.fresh.tokens) for each in memories])
            contexts = contexts_after(np.array([each.last_tokens() for each in memories]))
            matches = find_matches(archive, fresh, seen, contexts)
            evidence = Evidence(archive, fresh, seen, matches, features[group], self._network)
            shares = self._shares(evidence)
            probs[group] = shares[:, :1] * probs[group] + evidence.distributions(shares[:, 1:])
            facts = plain[group], shares[:, 0], contexts, matches.followers[..., 0]
            predictions = map(_Prediction, *facts, directions_of(features[group]))
            for index, memory, prediction in zip(group, memories, predictions, strict=True):
                columns[index] = _Column(memory, prediction)
        with np.errstate(divide="ignore"):
            return np.log(probs).clip(min=IMPOSSIBLE), _State(plain_state, tuple(columns))

    def _read(self, inputs: Ids, state: State) -> State:
        """One column takes in those inputs. The plain model has yet to read the last of them."""
        plain_state, (column,) = self._with_inputs(inputs[:1], state)
        memory = column.memory
        ends = 1 + np.flatnonzero((inputs[1:-1] == self.tokenizer.eos) & self.mode.restarts)
        for first, last in itertools.pairwise([0, *ends, len(inputs) - 1]):
            (start,), plain_state = self.plain.restarted(inputs[first : first + 1], plain_state)
            stream = Stream(self._score_plainly, start, plain_state)
            for piece in range(first, last, _PIECE):
                tokens = inputs[piece + 1 : min(last, piece + _PIECE) + 1]
                memory = self._having_read(memory, tokens, stream.read(tokens))
            plain_state = stream.state
        return _State(plain_state, (_Column(memory),))

    def _with_inputs(self, inputs: Ids, state: State) -> tuple[State, list[_Column]]:
        """The plain state, and the columns after any prediction has met its token."""
        if state is None:
            return None, [_Column(self.memory)] * len(inputs)
        columns = list(state.columns)
        for index, (memory, prediction) in enumerate(columns):
            if prediction:
                log_probs, _, contexts, last_followers, direction = prediction
                token = inputs[index : index + 1]
                if log_probs[token] <= IMPOSSIBLE / 2:  # a start stands for the <eos> before it
                    token = np.array([self.tokenizer.eos])
                notes = notes_on(token, log_probs[token], last_followers[None])
                if len(memory.fresh.tokens) >= MOST_FRESH:
                    memory = memory.settled()
                fresh = memory.fresh.then(Entries(token, contexts[None], notes, direction[None]))
                columns[index] = _Column(Memory(memory.archive, fresh))
        return state.plain, columns

    def restarted(self, inputs: Ids, state: State) -> tuple[Ids, State]:
        """`predict` does that itself, and keeps the memory."""
        return inputs, state

    def for_sampling(self, log_probs: Floats, state: State, temperature: float) -> Floats:
        """Recall would feed on itself, and loop. So a low temperature sharpens only the plain
        model, and that alone chooses the token after a long copy."""
        plain = np.array([column.prediction.log_probs for column in state.columns], np.float64)
        shares = np.array([[column.prediction.plain_share] for column in state.columns])
        sharper = np.exp(log_softmax(plain / temperature))
        probs = np.exp(log_probs) + shares * (sharper - np.exp(plain))
        has_copied = list(map(self._has_copied_enough, state.columns))
        probs[has_copied] = sharper[has_copied]
        log_weights = np.log(probs.clip(min=1e-30))
        return np.where(log_probs > IMPOSSIBLE, log_weights, IMPOSSIBLE).astype(np.float32)

    def _has_copied_enough(self, column: _Column) -> bool:
        """A copy may go on for longer to finish its word."""
        assert column.prediction
        follower = int(column.prediction.last_followers[1])
        is_in_word = _GOES_ON_WITH_A_WORD.match(
            self.tokenizer.spellings.by_token.get(follower, b"")
        )
        own_tokens = column.memory.length - self.memory.length
        return column.memory.copied_nats(own_tokens) > _MOST_COPIED_NATS * (4 if is_in_word else 1)

    def select(self, state: State, columns: Ids | slice | list[int]) -> State:
        chosen = np.arange(len(state.columns))[columns]
        kept = tuple(state.columns[index] for index in chosen)
        return _State(self.plain.select(state.plain, chosen), kept)

    def join(self, states: Sequence[State]) -> State:
        columns = tuple(column for state in states for column in state.columns)
        return _State(self.plain.join([state.plain for state in states]), columns)

    def empty_state(self) -> State:
        return _State(self.plain.empty_state(), (_Column(self.memory),))

    # All else is the plain model's.

    def fingerprint(self) -> int:
        return ~self.plain.fingerprint()

    def start(self, bos: bool = True, label: str | None = None) -> int:
        return self.plain.start(bos, label)

    def with_label(self, label: str, name: str = "This model") -> Self:
        chosen = super().with_label(label, name)
        chosen.plain = self.plain.with_label(label, name)
        return chosen

    @property
    def label_blind_share(self) -> float:
        return self.plain.label_blind_share
