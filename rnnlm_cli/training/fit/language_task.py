"""Language modelling as a task for the loop."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.inference.generation.drawing import draw
from rnnlm_cli.models.batched import BatchedNetwork
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import text_scorer
from rnnlm_cli.network.candidates import draw_candidates, inclusion_probabilities
from rnnlm_cli.network.language import LanguageNetwork
from rnnlm_cli.network.punctuation_loss import Marks, mark_tokens
from rnnlm_cli.network.runtime import choose_device, to_arrays
from rnnlm_cli.network.softmax import exact_loss, sampled_loss
from rnnlm_cli.network.sparse_rows import summed_rows
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.batches import TextBatches
from rnnlm_cli.training.fit.spelling_groups import spelling_groups
from rnnlm_cli.training.fit.task import Batch, Task

# The last steps settle the probabilities of rare words, so they get a closer estimate.
FINISH_FROM, FINISH_CANDIDATES = 0.85, 4
_TOKEN_NOISE_NATS = 0.5  # roughly how much two checkpoints differ in the loss of one token


class LanguageTask(Task):
    network: LanguageNetwork

    def __init__(self, corpus: Corpus, settings: Settings, validation: Validation) -> None:
        self._corpus, self._settings, self.validation = corpus, settings, validation
        tokenizer, counts = corpus.tokenizer, corpus.train.counts
        self.network = LanguageNetwork(settings, len(tokenizer), tokenizer.never_predicted)
        if not settings.textbook:  # start as the unigram model
            self.network.bias.data = torch.tensor(np.log((counts + 1) / counts.sum())).float()
        self.network.to(choose_device(settings.device))
        if settings.spelling_pace:
            self.spelling_groups = spelling_groups(tokenizer.tokens)
        self._batched = BatchedNetwork(self.network, settings.threads)
        self._start = tokenizer.start(settings.sequence)
        self._batches = batches = TextBatches(corpus.train, settings, self._start)
        self._inclusion = [
            inclusion_probabilities(counts, settings.candidates * times, tokenizer.never_predicted)
            for times in (1, FINISH_CANDIDATES)
        ]
        self._mark_tokens = mark_tokens(tokenizer, counts) if settings.mark_weight else []
        self._check_text = corpus.valid.excerpt(
            validation.check_tokens, settings.sequence == "stream"
        )
        self.tokens_per_epoch, self.usual_batch_tokens = corpus.train.tokens, batches.usual_tokens
        self.final_validation_ratio = validation.final_tokens / len(self._check_text.ids)
        if self.final_validation_ratio > 1:
            self.sample_noise = _TOKEN_NOISE_NATS / len(self._check_text.ids) ** 0.5

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        return self._batches.epoch(epoch, skip)

    def position_after(self, tokens: int) -> tuple[int, int]:
        return self._batches.position_after(tokens)

    def losses(
        self, batch: Batch, state: Tensor | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], Tensor | None]:
        network, tensor = self.network, self._batched.tensor
        sampled = self._settings.softmax == "sampled"
        inputs = tensor(batch.inputs)
        if sampled:
            vectors = summed_rows(network.embedding, inputs[..., None])
        else:
            vectors = functional.embedding(inputs, network.embedding)
        h, state = network.features(inputs, vectors, state)
        loss = self._exact_loss
        if sampled:
            inclusion = self._inclusion[progress >= FINISH_FROM]
            drawn = draw_candidates(inclusion, random)
            loss = functools.partial(self._sampled_loss, candidates=drawn, inclusion=inclusion)
        if self._settings.backprop == "per-step":
            # Each step's loss apart: its backward pass runs through every step before it.
            steps = zip(h.unbind(), batch.targets, strict=True)
            return [loss(*self._without_padding(*step)) for step in steps], state
        return [loss(*self._without_padding(h.flatten(0, 1), batch.targets.ravel()))], state

    def _without_padding(self, h: Tensor, targets: Ids) -> tuple[Tensor, Ids]:
        real = np.flatnonzero(targets != PAD)
        if len(real) == len(targets):
            return h, targets
        return h.index_select(0, self._batched.tensor(real)), targets[real]

    def _exact_loss(self, h: Tensor, targets: Ids) -> Tensor:
        network, marks = self.network, self._marks(np.array(self._mark_tokens))
        weight, bias = network.output_weight, network.output_bias
        return exact_loss(h, weight, bias, self._batched.tensor(targets), marks)

    def _marks(self, columns: Ids) -> Marks | None:
        if not len(columns):
            return None
        return Marks(self._batched.tensor(columns), self._settings.mark_weight)

    def _sampled_loss(self, h: Tensor, targets: Ids, candidates: Ids, inclusion: Floats) -> Tensor:
        tensor, sizes = self._batched.tensor, [len(targets), len(candidates)]
        ids = tensor(np.concatenate([targets, candidates]))
        rows = summed_rows(self.network.output_weight, ids[:, None]).split(sizes)
        biases = self.network.bias.index_select(0, ids).split(sizes)
        columns = np.full(len(self.network.bias), -1, np.int64)
        columns[candidates] = np.arange(len(candidates))
        return sampled_loss(
            h,
            target_logits=(h * rows[0]).sum(1) + biases[0],
            candidate_weight=rows[1],
            candidate_bias=biases[1],
            log_inclusion=tensor(np.log(inclusion[candidates])),
            target_log_inclusion=tensor(np.log(inclusion[targets])),
            target_columns=tensor(columns[targets]),
            marks=self._marks(columns[[t for t in self._mark_tokens if inclusion[t] == 1]]),
        )

    def log_probs(self, text: Encoded) -> Floats:
        return text_scorer(self._batched.score, self._start, self._settings.sequence)(text)

    def validate(self) -> float:
        return -float(self.log_probs(self._check_text).mean())

    def preview(self) -> str:
        weights = to_arrays(self.network.state_dict())
        model = RecurrentModel(self._settings, self._corpus.tokenizer, weights, Running())
        options = Sampling(max_tokens=60 if model.tokenizer.kind == "char" else 20, temperature=0.8)
        pieces = draw(model, "", options, self._settings.seed)
        return "".join(piece for piece in pieces if isinstance(piece, str))
