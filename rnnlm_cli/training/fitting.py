"""Fit a network, pack it, and measure the result."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.network.modules import to_arrays
from rnnlm_cli.network.packing import read_weights
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.network.weights import TOKEN_TABLE
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.system import torchrun_placement
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.checkpoint import Keeper, Position
from rnnlm_cli.training.fit.language_task import LanguageTask, RoundedTask
from rnnlm_cli.training.fit.learner import Learner
from rnnlm_cli.training.fit.loop import Trainer
from rnnlm_cli.training.fit.optimizer import coalesced
from rnnlm_cli.training.ngram_counts import Uses, expected_uses
from rnnlm_cli.training.ngram_part import Mixer, trigram_perplexity
from rnnlm_cli.training.packing import Importance, Packed, Packer, Rounder, likely_seconds
from rnnlm_cli.training.plan.cost import allowed_bytes, as_size, rounded_up_size
from rnnlm_cli.training.planning import Start, describe
from rnnlm_cli.training.saving import summarise
from rnnlm_cli.training.team.leader import Leader
from rnnlm_cli.training.team.processes import Helpers

_SECOND_ROUNDING = 8  # how much more it costs a weight that has learnt to suit its steps
_NEARLY_FULL, _NOTABLE_LOSS_NATS = 0.8, 0.02
_TRIGRAM_TOKENS = 3e6
_TRIGRAM_TOKENS_PER_SECOND = 1e4  # of --time, of which it then takes under 0.5%

_MEASURED_TOKENS, _MOST_MEASURED_BATCHES = 12_000, 12
# A row points where its gradients have pointed, so losing it costs more than a random error does.
_LOOKUP_FACTOR = 2

BLEND_CHECKS = 4  # trying the blend takes about as long as so many validations
_PARENTS_SHARE = 0.4


def fit_and_pack(
    corpus: Corpus,
    settings: Settings,
    start: Start,
    keeper: Keeper,
    watcher: Watcher,
    helpers: Helpers,
) -> tuple[Packed, Summary]:
    """The figures are those of the packed model."""
    text = corpus.valid.excerpt(start.validation.final_tokens, in_runs=not settings.mode.restarts)
    packer = Packer(describe(corpus, settings), b"", allowed_bytes(settings))
    mixer = Mixer()
    if start.ngram:
        description = replace(packer.description, ngram_entries=start.ngram.entries)
        packer = Packer(description, start.ngram.packed, packer.most_bytes)
        ngram = NgramModel(start.ngram.table(), corpus.tokenizer, settings.sequence)
        mixer = Mixer(ngram.text_scorer()(text), text if corpus.is_held_out else None)
        del ngram

    def log_probs_of(packed: Packed) -> Floats:
        return _log_probs(packed, text, settings)

    with computing(settings.threads), torch.random.fork_rng([]):
        # All that does not need the trained weights comes first, so that --time counts it.
        trigram = _cheap_trigram(corpus, settings, text)
        uses = expected_uses(corpus, settings, start.weights.get("lookup_keys"), start.row_counts)
        task = make_task(corpus, settings, start)
        task.before_step()
        before = task.log_probs(text) if start.inherited else None
        if settings.time:
            task.finishing_seconds = likely_seconds(packer)
            task.finishing_steps = measured_batches(task)

        if settings.workers == torchrun_placement().machines == 1:
            helpers.keep(0)  # any that were started before a GPU was found
            learner = Learner(task, settings)
        else:
            learner = Leader(task, helpers, task.most_batch_tokens)
        trainer = Trainer(task, learner, keeper, watcher)
        trainer.fit()
        if start.continues:
            try_blend(task, start.weights, keeper, watcher)
        importance = measure_importance(task, uses)
        packed = _pack(task, importance, packer)
        after = log_probs_of(packed)
        if start.continues and before is not None:
            packed, after = no_worse_than_parent(
                packed, after, before, start, packer, mixer, importance, log_probs_of
            )
        _report_packing(packed, packer, settings, start, task, keeper, watcher)

    figures = mixer.figures(after)
    return packed.described_as(ngram_weight=figures.get("mix_weight", 0.0)), summarise(
        corpus,
        settings,
        mixer.mixed(after),
        trainer.at.tokens,
        parameters=packed.parameters,
        labels=list(corpus.tokenizer.labels),
        trigram_perplexity=trigram,
        start_perplexity=None if before is None else _perplexity(mixer.mixed(before)),
        seconds=trainer.budget.clock(),
        **figures,
    )


def _pack(task: LanguageTask, importance: Importance, packer: Packer) -> Packed:
    earlier = None
    if isinstance(task, RoundedTask):
        earlier = task.packed_start
        dearer = {name: _SECOND_ROUNDING * importance.by_row[name] for name in task.rounded_weights}
        importance = importance._replace(by_row=importance.by_row | dearer)
    most_seconds = task.finishing_seconds if task.settings.time else math.inf
    rounder = Rounder(to_arrays(task.network.state_dict()), importance, earlier)
    return packer.pack(rounder, most_seconds)


def _report_packing(
    packed: Packed,
    packer: Packer,
    settings: Settings,
    start: Start,
    task: LanguageTask,
    keeper: Keeper,
    watcher: Watcher,
) -> None:
    limit, size = settings.max_size, packer.size_of(packed)
    if size > packer.most_bytes:
        warn(f"The model cannot be packed into --max-size {limit}. Its file takes {as_size(size)}.")
    elif size > _NEARLY_FULL * packer.most_bytes and not start.continues:
        loss = -float(_log_probs(packed, task.check_text, settings).mean())
        if loss - keeper.best_loss > _NOTABLE_LOSS_NATS:
            watcher.note(
                f"Packing the model into {limit} raised the best perplexity above by "
                f"{perplexity(loss - keeper.best_loss) - 1:.0%}."
            )


def _log_probs(packed: Packed, text: Encoded, settings: Settings) -> Floats:
    running = Running(threads=torch.get_num_threads(), device=settings.device)
    return packed.network(running).text_scorer()(text)


def make_task(corpus: Corpus, settings: Settings, start: Start) -> LanguageTask:
    """The same network after every resume. It is in eval mode."""
    torch.manual_seed(settings.seed)
    kind = RoundedTask if start.stays_rounded else LanguageTask
    task = kind(corpus, settings, start.validation, start.earlier_tokens)
    task.network.load_weights(start.weights, whole=False)
    if isinstance(task, RoundedTask):
        task.round_like(read_weights(start.packed_weights, settings, len(corpus.tokenizer)))
    if start.continues:
        task.final_validation_ratio += BLEND_CHECKS
    task.network.eval()
    return task


def _perplexity(log_probs: Floats) -> float:
    return perplexity(-float(log_probs.mean()))


def _cheap_trigram(corpus: Corpus, settings: Settings, text: Encoded) -> float | None:
    """A trigram's perplexity on the same tokens, unless that would eat into the time or memory."""
    most_tokens = _TRIGRAM_TOKENS
    if settings.time:
        most_tokens = min(most_tokens, parse_seconds(settings.time) * _TRIGRAM_TOKENS_PER_SECOND)
    if corpus.train.tokens > most_tokens or settings.with_ngram:
        return None
    return trigram_perplexity(corpus, settings.sequence, text)


def measured_batches(task: LanguageTask) -> int:
    return min(_MOST_MEASURED_BATCHES, max(3, _MEASURED_TOKENS // task.usual_batch_tokens))


def measure_importance(task: LanguageTask, uses: Uses) -> Importance:
    """How much each weight matters: its mean squared gradient F for one token of training text.

    An error of e in the weight adds about F e² / 2 nats to the loss of a token. A few batches meet
    only a few rows of a table, so its rows share their sum by `uses`.
    """
    network = task.network.for_probing()
    squares: dict[str, Tensor] = {}
    loss = 0.0
    tokens = 0
    state = None
    epochs = (task.batches(Position(epoch=epoch)) for epoch in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    for number, batch in enumerate(itertools.islice(batches, measured_batches(task))):
        terms, state = task.losses(batch, state if batch.continues else None, number)
        total = torch.stack(terms).sum()
        total.backward()
        loss += total.item()
        tokens += batch.tokens
        state = state.map(Tensor.detach) if state else None
        for name, weight in network.named_parameters():
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            squares[name] = squares.get(name, 0) + _squares_by_row(gradient)
            weight.grad = None
    network.eval()

    by_row = {}
    for name, summed in squares.items():
        by_row[name] = summed.cpu().double().numpy() / tokens
        update = network.described[name].update
        assert update
        if update.is_lookup:
            by_row[name] = _LOOKUP_FACTOR * by_row[name].sum() * uses.lookup_rows
        elif update.rule == TOKEN_TABLE.rule:
            by_row[name] = by_row[name].sum() * uses.tokens
    return Importance(by_row, loss / tokens)


def _squares_by_row(gradient: Tensor) -> Tensor:
    """The mean square in each row. Of a sparse gradient, only their sum is needed."""
    if gradient.is_sparse:
        return coalesced(gradient).values().square().mean(1).sum()
    return torch.atleast_2d(gradient).square().mean(1)


@torch.no_grad()
def try_blend(task: LanguageTask, parent: Arrays, keeper: Keeper, watcher: Watcher) -> None:
    """Each has memorised other things, so an average of the two often beats both."""
    for name, weight in task.network.named_parameters():
        weight.lerp_(torch.from_numpy(parent[name]).to(weight), _PARENTS_SHARE)
    if task.validate() < keeper.best_loss:
        watcher.note("An average of the new weights and the earlier ones does best.")
    else:
        task.network.load_weights(keeper.best_weights())


def no_worse_than_parent(
    trained: Packed,
    after: Floats,
    before: Floats,
    start: Start,
    packer: Packer,
    mixer: Mixer,
    importance: Importance,
    log_probs_of: Callable[[Packed], Floats],
) -> tuple[Packed, Floats]:
    """The trained model or the parent in the same size, and its log probabilities.

    `after` holds the trained model's, and `before` those of the weights that it started from.
    """
    fits = packer.fits(trained)

    def beats(other: Floats) -> bool:
        mixed = mixer.mixed
        return fits and after.mean() >= other.mean() and mixed(after).mean() >= mixed(other).mean()

    if beats(before):
        return trained, after
    parent = _packed_parent(start, packer, importance)
    parents_log_probs = log_probs_of(parent)
    if beats(parents_log_probs):
        return trained, after
    if fits:
        cause = "More training did not help"
        remedy = "More text, more time or a larger --max-size may help."
    else:
        cause = "The new weights do not fit in the size"
        remedy = f"They need --max-size {rounded_up_size(packer.size_of(trained))}."
    warn(f"{cause}, so the earlier weights are kept. {remedy}")
    return parent, parents_log_probs


def _packed_parent(start: Start, packer: Packer, importance: Importance) -> Packed:
    """As it is, if that fits. Rounding it a second time would lose a little more."""
    if start.packed_weights:
        description = packer.description
        packed = packer.holding(
            read_weights(start.packed_weights, description.settings, len(description.tokenizer))
        )
        if packer.fits(packed):
            return packed
    return packer.pack(Rounder(start.weights, importance))
