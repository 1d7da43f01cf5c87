"""Language modelling as a task for the loop."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.inference.generation.sample import draw
from rnnlm_cli.models.batched import BatchedNetwork
from rnnlm_cli.models.interface import text_scorer
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import FEWEST_TO_RELEARN
from rnnlm_cli.network.modules import to_arrays
from rnnlm_cli.network.packing import PackedWeights, Rounded
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START, Encoded, Tokenizer
from rnnlm_cli.training.fit.batches import Batch, TextBatches
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.language_loss import LanguageLoss, Vocabulary
from rnnlm_cli.training.fit.loop import Task

_COMMONEST = 100  # tokens, among which the punctuation marks are sought
_SHORTEST_STEM, _LONGEST_ENDING = 3, 4
# Its length is only an estimate, and an epoch that is too short costs more than a long one.
_TIMED_LAST_EPOCH = 1.05
_JUST_BEGUN = 0.2  # such an epoch is not cut, or an estimate that wavers would cut it again
_PULL = 0.3  # how much of its growth a rounded weight gives back at each update
_TOKEN_NOISE_NATS = 0.5  # roughly how much two checkpoints differ in the loss of one token


class LanguageTask(LanguageLoss, Task):
    def __init__(
        self, corpus: Corpus, settings: Settings, validation: Validation, earlier_tokens: int = 0
    ) -> None:
        """Reading goes on after the `earlier_tokens` that the first weights were trained on."""
        tokenizer, counts = corpus.tokenizer, corpus.train.counts
        none = np.zeros(0, np.int64)
        vocabulary = Vocabulary(
            counts=counts,
            never_predicted=np.array(tokenizer.never_predicted, np.int64),
            marks=np.array(punctuation_tokens(tokenizer, counts)) if settings.mark_weight else none,
            groups=spelling_groups(tokenizer.tokens) if settings.spelling_pace else none,
        )
        super().__init__(settings, vocabulary)
        self._corpus, self._earlier_tokens = corpus, earlier_tokens
        self._batched = BatchedNetwork(self.network, settings.threads)

        self._start = tokenizer.start(settings.mode)
        self._batches = TextBatches(corpus.train, settings, self._start)
        self.tokens_per_epoch = corpus.train.tokens
        self.usual_batch_tokens = self._batches.usual_tokens
        self.most_batch_tokens = self._batches.most_tokens

        self.checks = validation.checks
        in_runs = not settings.mode.restarts
        self.check_text = corpus.valid.excerpt(validation.check_tokens, in_runs)
        self.final_validation_ratio = validation.final_tokens / len(self.check_text.ids)
        if self.final_validation_ratio > 1:
            self.sample_noise = _TOKEN_NOISE_NATS / len(self.check_text.ids) ** 0.5

    def batches(self, at: Position) -> Iterator[Batch]:
        tokens_read = self._earlier_tokens + at.tokens_before_epoch
        return self._batches.epoch(at.epoch, at.batch, tokens_read)

    def log_probs(self, text: Encoded) -> Floats:
        return text_scorer(self._batched.score, self._start, self.settings.mode)(text)

    def validate(self) -> float:
        return -float(self.log_probs(self.check_text).mean())

    def preview(self) -> str:
        weights = to_arrays(self.network.state_dict())
        model = RecurrentModel(self.settings, self._corpus.tokenizer, weights, Running())
        options = Sampling(
            max_tokens=60 if model.tokenizer.tokens_are_characters else 20, temperature=0.8
        )
        pieces = draw(model, "", options, self.settings.seed)
        return "".join(piece for piece in pieces if isinstance(piece, str))

    def first_position(self) -> Position:
        if not self._earlier_tokens:
            return Position()
        epoch, batch = self._batches.position_after(self._earlier_tokens)
        by_parent = self._earlier_tokens % self.tokens_per_epoch
        return Position(
            epoch=epoch,
            batch=batch,
            tokens_before_epoch=-by_parent if batch else 0,
            forgot_at=-self._earlier_tokens,
        )

    def share_to_forget(self, at: Position, before: Position) -> float:
        return rows_to_forget(self.settings, self.tokens_per_epoch, at, before)


def rows_to_forget(
    settings: Settings, tokens_per_epoch: int, at: Position, before: Position
) -> float:
    """The share of each lookup row to forget now. It is smaller after a short epoch.

    Lookup rows memorise. If they kept what they had learnt, they would give the answers away in the
    second epoch, and the network would trust them too much. So they forget between epochs, and the
    finished model has the rows that its last epoch taught. That epoch must then cover the whole
    text. To make room for it, the epoch before it is cut short.
    """

    def epochs_left(at: Position) -> float:
        """With `--time` it is an estimate."""
        tokens = settings.epochs * tokens_per_epoch - at.tokens
        if settings.time:
            tokens = min(tokens, (1 - at.progress) / (at.progress_per_token or math.inf))
        return tokens / tokens_per_epoch

    if not settings.lookup_rows or epochs_left(at) < FEWEST_TO_RELEARN:
        return 0.0
    epochs_read = min(1, (at.tokens - at.forgot_at) / tokens_per_epoch)
    last_epoch = _TIMED_LAST_EPOCH if settings.time else 1
    last_epoch_is_due = epochs_left(before) > last_epoch >= epochs_left(at)
    if settings.time and at.forgot_at > 0 and epochs_read < _JUST_BEGUN:
        return 0.0
    if epochs_read < 1 and not last_epoch_is_due:
        return 0.0
    return 1 - math.pow(1 - settings.lookup_forgetting, epochs_read)


def punctuation_tokens(tokenizer: Tokenizer, counts: Ids) -> list[int]:
    """<eos>, and the common tokens that hold only punctuation and line breaks."""

    def is_mark(token: int) -> bool:
        text = tokenizer.spellings.by_token.get(token, b"").decode(errors="replace").strip(" ")
        return bool(text) and all(c == "\n" or unicodedata.category(c)[0] == "P" for c in text)

    common = (-counts).argsort(kind="stable")[:_COMMONEST].tolist()
    return sorted({tokenizer.eos, *filter(is_mark, common)})


def spelling_groups(tokens: Sequence[str]) -> Ids:
    """`[vocab, 5]` groups: by stem, by the first 4 and 6 letters, and by the last 2 and 3.

    Tokens of a group learn from each other, as "merger" can from "mergers". 0 stands for no group.
    """
    words = [token.removeprefix(WORD_START).lower() for token in tokens]
    known = set(words)

    def stem(word: str) -> str:
        lengths = range(max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING), len(word))
        return next((word[:n] for n in reversed(lengths) if word[:n] in known), word)

    def ending(word: str, length: int) -> str:
        return word[-length:] if len(word) > length + 1 else ""

    columns = [[stem(word) for word in words]]
    columns += [[word[:length] for word in words] for length in (4, 6)]
    columns += [[ending(word, length) for word in words] for length in (2, 3)]

    groups = np.zeros((len(words), len(columns)), np.int64)
    count = 0
    for column, names in enumerate(columns):
        numbers = {}
        for name, members in Counter(names).items():
            if name and members > 1:
                count += 1
                numbers[name] = count
        groups[:, column] = [numbers.get(name, 0) for name in names]
    return groups


class RoundedTask(LanguageTask):
    """Training that keeps the weights rounded, so that they make up for each other's errors."""

    def round_like(self, packed: PackedWeights) -> None:
        """Vectors lose little by rounding, and the lookup rows are too many to round each time."""
        self.packed_start = packed
        self.rounded_weights = {
            name: _RoundedWeight(weight, packed.rounded[name])
            for name, weight in self.network.named_parameters()
            if name != "lookup" and weight.dim() > 1
        }

    def _round(self) -> None:
        for weight in self.rounded_weights.values():
            weight.round()

    def before_step(self) -> None:
        self._round()

    def validate(self) -> float:
        self._round()
        return super().validate()


class _RoundedWeight:
    def __init__(self, weight: Tensor, rounded: Rounded) -> None:
        self._weight = weight  # not a view of it: workers move it into shared memory
        self._steps = torch.from_numpy(rounded.steps).to(weight)
        self._remainder = torch.zeros_like(weight)
        self._first_total = float(abs(rounded.multiples).sum())

    @torch.no_grad()
    def round(self) -> None:
        """An update is far smaller than a step, so what rounding takes off is saved for later."""
        exact = self._weight + self._remainder
        multiples = (exact / self._steps).round()
        torch.mul(multiples, self._steps, out=self._weight)
        total = float(multiples.abs().sum())
        if total > self._first_total:  # larger multiples would take more bytes
            exact *= (self._first_total / total) ** _PULL
        self._remainder = exact - self._weight
