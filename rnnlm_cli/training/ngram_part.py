"""N-gram models beside a network: the part that `--with-ngram` adds, and the trigram baseline."""

import math
from typing import NamedTuple, Self

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.models.mixed_model import (
    NEW,
    TUNING_TOKENS,
    Folds,
    likeliest_weight,
    mixed,
    weights_by_fold,
)
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.texts import first_tokens
from rnnlm_cli.ngram.table import Pruning, Table, entries_of, estimate, read_table, write_table
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import free_bytes
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer
from rnnlm_cli.training.plan.cost import allowed_bytes, as_size, rounded_up_size
from rnnlm_cli.training.plan.facts import entropy_bits

MAX_TOKENS = 50_000_000
_ORDER, _ORDER_FOR_LETTERS, _LOWEST_ORDER = 5, 6, 3
_LETTER_BITS = 6  # a token that carries less is like a letter
UNFITTED_WEIGHT = 0.3  # until the run finishes, or if it has no held-out text
_SHARE_OF_TIME, _SHARE_OF_SIZE = 0.15, 0.5
_ENTRY_BYTES = 4.5  # once packed, in most tables
_SECONDS_A_TOKEN_AND_ORDER = 2e-7  # on the reference machine


class NgramPart(NamedTuple):
    """As the model's file will hold it."""

    packed: bytes
    entries: tuple[int, ...]  # at each level

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(write_table(table), entries_of(table))

    def table(self) -> Table:
        return read_table(self.packed, self.entries)


def bytes_to_estimate(tokens: int, order: int) -> int:
    return tokens * (60 + 45 * order)


def most_tokens(order: int) -> int:
    """That a model of this order can be estimated from, in the free memory."""
    return min(MAX_TOKENS, free_bytes() // bytes_to_estimate(1, order))


def estimate_part(
    corpus: Corpus, settings: Settings, spare_bytes: float, watcher: Watcher
) -> NgramPart:
    """A Kneser-Ney model, within its share of the time and of the size."""
    room = max(0.0, min(_SHARE_OF_SIZE * allowed_bytes(settings), spare_bytes))
    tokens = corpus.train.tokens
    wanted = _ORDER_FOR_LETTERS if entropy_bits(corpus.train.counts) < _LETTER_BITS else _ORDER
    order = wanted
    while order > _LOWEST_ORDER and tokens > _affordable_tokens(settings, order):
        order -= 1
    text = corpus.train.excerpt(_affordable_tokens(settings, order), in_runs=True)
    part, pruning = pruned_to_fit(text.ids, corpus.tokenizer, order, room)
    size = len(part.packed)
    if size > room:
        network_bytes = allowed_bytes(settings) - spare_bytes
        needed = rounded_up_size(max(size / _SHARE_OF_SIZE, size + network_bytes))
        raise InputError(
            f"With an n-gram part, the model needs at least {needed}, which is over --max-size "
            f"{settings.max_size}. Raise it, or leave out --with-ngram."
        )

    notes = [f"The n-gram part is a Kneser-Ney {order}-gram of {as_size(size)}."]
    if order < wanted:
        notes.append(f"A {wanted}-gram would need too much time or memory.")
    if len(text.ids) < tokens:
        notes.append(
            f"For the same reason, it reads only {len(text.ids) / tokens:.0%} of the text."
        )
    if pruning:
        shortest, least_count = pruning
        notes.append(
            f"To fit in {as_size(room)}, which --max-size can raise, it leaves out "
            f"n-grams of {shortest} tokens or more that appear under {least_count} times."
        )
    watcher.note(" ".join(notes))
    return part


def pruned_to_fit(
    ids: Ids, tokenizer: Tokenizer, order: int, room: float
) -> tuple[NgramPart, Pruning | None]:
    """In so many bytes, if that is possible."""
    most_entries = room / _ENTRY_BYTES
    while True:
        found = estimate(ids, tokenizer, order, most_entries)
        part = NgramPart.of(found.table)
        if len(part.packed) <= room or not part.entries[1]:
            return part, found.pruning
        most_entries = 0.95 * sum(part.entries) * room / len(part.packed)


def _affordable_tokens(settings: Settings, order: int) -> int:
    if not settings.time:
        return most_tokens(order)
    in_time = _SHARE_OF_TIME * parse_seconds(settings.time) / (_SECONDS_A_TOKEN_AND_ORDER * order)
    return math.ceil(min(most_tokens(order), in_time))


class Mixer:
    """Mixes a network's log probabilities for one text with those of the n-gram part, if any."""

    def __init__(self, ngram_log_probs: Floats | None = None, text: Encoded | None = None) -> None:
        """The weight is fitted on the opening of `text`. Without one, it is not fitted."""
        self._ngram, self._text = ngram_log_probs, text

    def mixed(self, recurrent: Floats) -> Floats:
        if self._ngram is None:
            return recurrent
        if self._text is None:
            return mixed(recurrent, self._ngram, UNFITTED_WEIGHT)
        opening = first_tokens(self._text, TUNING_TOKENS)
        folds = Folds(opening)
        count = len(opening.ids)
        weights = weights_by_fold(recurrent[:count], self._ngram[:count], folds.of(opening))
        in_fold = folds.of(self._text)
        return mixed(recurrent, self._ngram, weights[NEW if in_fold is None else in_fold])

    def figures(self, recurrent: Floats) -> dict[str, float]:
        """For the summary of the run."""
        if self._ngram is None:
            return {}
        weight = UNFITTED_WEIGHT
        if self._text is not None:
            weight = likeliest_weight(recurrent[:TUNING_TOKENS], self._ngram[:TUNING_TOKENS])
        return {
            "mix_weight": weight,
            "recurrent_perplexity": perplexity(-float(recurrent.mean())),
            "ngram_perplexity": perplexity(-float(self._ngram.mean())),
        }


def trigram_perplexity(corpus: Corpus, sequence: str, text: Encoded) -> float:
    table = estimate(corpus.train.ids[:], corpus.tokenizer, 3).table
    log_probs = NgramModel(table, corpus.tokenizer, sequence).text_scorer()(text)
    return perplexity(-float(log_probs.mean()))
