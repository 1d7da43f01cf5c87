"""Language modelling as a task for the loop."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import PAD, Floats
from rnnlm_cli.inference.generation.labelled_samples import draw
from rnnlm_cli.models.batched import BatchedNetwork
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import text_scorer
from rnnlm_cli.network.language import LanguageNetwork
from rnnlm_cli.network.module import to_arrays
from rnnlm_cli.network.runtime import choose_device
from rnnlm_cli.network.state import NetworkState
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.system.forks import usable_threads
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.batches import TextBatches
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.output_layer import OutputLayer
from rnnlm_cli.training.fit.task import Batch, Task
from rnnlm_cli.training.fit.updates.spelling_groups import spelling_groups

_TOKEN_NOISE_NATS = 0.5  # roughly how much two checkpoints differ in the loss of one token


class LanguageTask(Task):
    network: LanguageNetwork

    def __init__(
        self,
        corpus: Corpus,
        settings: Settings,
        validation: Validation,
        earlier_tokens: int = 0,
        load: LoadWatch | None = None,
    ) -> None:
        """Reading goes on after the `earlier_tokens` that the first weights were trained on.

        With `load`, it uses only as many threads as there are free cores.
        """
        self._load = load
        self._corpus, self._settings = corpus, settings
        self._earlier_tokens = earlier_tokens
        tokenizer, counts = corpus.tokenizer, corpus.train.counts
        unused = tokenizer.never_predicted
        self.network = LanguageNetwork(settings, len(tokenizer), unused, counts)
        self.network.to(choose_device(settings.device))
        self._batched = BatchedNetwork(self.network, settings.threads)
        if settings.spelling_pace:
            self.spelling_groups = spelling_groups(tokenizer.tokens)

        self._start = tokenizer.start(settings.mode)
        self._batches = TextBatches(corpus.train, settings, self._start)
        self.tokens_per_epoch = corpus.train.tokens
        self.usual_batch_tokens = self._batches.usual_tokens
        self._output = OutputLayer(self.network, tokenizer, counts)

        self.checks = validation.checks
        in_runs = not settings.mode.restarts
        self.check_text = corpus.valid.excerpt(validation.check_tokens, in_runs)
        self.final_validation_ratio = validation.final_tokens / len(self.check_text.ids)
        if self.final_validation_ratio > 1:
            self.sample_noise = _TOKEN_NOISE_NATS / len(self.check_text.ids) ** 0.5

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

    def before_step(self) -> None:
        if self._load:
            threads = self._load.threads_that_fit(self._settings.threads)
            if threads != self._batched.threads:
                self._batched.threads = threads
                torch.set_num_threads(usable_threads(threads))

    def batches(self, at: Position) -> Iterator[Batch]:
        tokens_read = self._earlier_tokens + at.tokens_before_epoch
        return self._batches.epoch(at.epoch, at.batch, tokens_read)

    def losses(
        self, batch: Batch, state: NetworkState | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], NetworkState | None]:
        is_real = batch.targets != PAD
        layer = self._output.for_batch(batch.inputs, batch.targets[is_real], progress, random)
        h, state = self.network(self._batched.tensor(batch.inputs), state, layer.input_vectors)
        h = h.flatten(0, 1)
        if not is_real.all():
            h = h.index_select(0, self._batched.tensor(np.flatnonzero(is_real)))
        if self._settings.backprop == "whole":
            return [layer.loss(h, slice(None))], state
        # Each step's loss apart: its backward pass runs through every step before it.
        edges = np.append(0, is_real.sum(1).cumsum()).tolist()
        return [layer.loss(h, slice(*span)) for span in itertools.pairwise(edges)], state

    def log_probs(self, text: Encoded) -> Floats:
        return text_scorer(self._batched.score, self._start, self._settings.mode)(text)

    def validate(self) -> float:
        return -float(self.log_probs(self.check_text).mean())

    def preview(self) -> str:
        weights = to_arrays(self.network.state_dict())
        model = RecurrentModel(self._settings, self._corpus.tokenizer, weights, Running())
        options = Sampling(max_tokens=60 if model.tokenizer.kind == "char" else 20, temperature=0.8)
        pieces = draw(model, "", options, self._settings.seed)
        return "".join(piece for piece in pieces if isinstance(piece, str))
