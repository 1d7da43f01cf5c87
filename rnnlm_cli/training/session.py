"""One sitting of training a language model: plan it, run the loop, and sum it up."""

from typing import Any

import numpy as np
import torch
from torch.random import fork_rng

from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher, perplexity
from rnnlm_cli.network.lookup import UNUSED
from rnnlm_cli.network.runtime import choose_device, computing, load_weights
from rnnlm_cli.network.weights import LOOKUP_KEYS, saved_bytes
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import read_arrays, write_arrays, write_atomically
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system.machine import torchrun_placement
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.training.distributed.launch import leading
from rnnlm_cli.training.distributed.team import Team
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fit.loop import Trainer
from rnnlm_cli.training.improving import (
    BLEND_CHECKS,
    keep_the_parent,
    log_probs_before,
    try_a_blend,
)
from rnnlm_cli.training.ngram_part import add_ngram, fit_mixture
from rnnlm_cli.training.ngram_run import trigram_perplexity
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import (
    better_width,
    plan_hardware,
    plan_training,
    plan_validation,
)
from rnnlm_cli.training.plan.size import in_megabytes, int8_bytes
from rnnlm_cli.training.request import finish
from rnnlm_cli.training.start.first_weights import frequent_ngrams, vectors_from_neighbours

_TRIGRAM_TOKENS = 3e6
_TRIGRAM_TOKENS_PER_SECOND = 1e4  # of --time, of which it then takes under 0.5%


def plan_and_fit(run: Run, corpus: Corpus, plan: Plan, flags: Given, watcher: Watcher) -> Summary:
    device, seconds = choose_device(plan.get("device")), None
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    fine_tuning, vocab_size = run.initial_path.exists(), len(corpus.tokenizer)
    taken_bytes = 0
    if run.ngram_path.exists() and run.record.continues:  # the parent's
        taken_bytes = run.ngram_path.stat().st_size
    elif plan.get("with_ngram"):
        taken_bytes = add_ngram(run, corpus, plan, fine_tuning, watcher)
    if plan.get("time"):
        allowed = parse_seconds(plan.get("time"))
        with computing(plan.get("threads")), fork_rng([]):
            speed = cost.measure_speed(device, plan.get("precision"), allowed) * workers**0.8
        left = allowed - watcher.clock()
        if left < 2:
            warn("Starting up took nearly all of --time. Allow more for a useful model.")
        seconds = max(0.5, 0.9 * left) * speed
    plan_hardware(plan, corpus, device.type == "cuda", workers)
    earlier = run.record.earlier_tokens / corpus.train.tokens if run.record.continues else None
    planned = plan_training(plan, corpus, seconds, fine_tuning, taken_bytes, earlier)
    if run.record.continues and (width := better_width(plan, corpus, seconds, taken_bytes)):
        watcher.note(
            f"This time would be better spent on a larger model: a new one would have a width of "
            f"{width}, not {plan.get('hidden')}. To train that one, leave out --init-from."
        )
    if not fine_tuning:
        _start_from_counts(run, corpus, plan, planned.least_count)
    settings = plan.settings
    if settings.softmax == "exact":
        warn_of_idle_flags(flags, ["candidates"], "this run uses the exact softmax")
    if not settings.lookup_rows:
        reason = "this network has no lookup tables; --lookup-rows adds them"
        warn_of_idle_flags(flags, ["lookup_order", "lookup_dropout", "lookup_pace"], reason)
    if corpus.tokenizer.kind == "char":
        warn_of_idle_flags(flags, ["spelling_pace"], "each token is one character")
    if fine_tuning:
        warn_of_idle_flags(flags, ["embedding_start"], "--init-from gives the starting weights")
    if placement:
        warn_of_idle_flags(flags, ["workers"], "torchrun sets the number of workers")
    write_atomically(run.config_path, plan.as_toml(Settings.names()))
    validation = plan_validation(settings, corpus, planned.seconds, timed=bool(seconds))
    run.begin(parameters=cost.parameters(settings, vocab_size), validation=validation)
    return fit(run, corpus, plan, watcher)


def _start_from_counts(run: Run, corpus: Corpus, plan: Plan, least_count: float) -> None:
    """Save the weights that come from counting, so that every worker and sitting has the same."""
    settings, counted = plan.settings, {}
    if settings.lookup_rows:
        start = None if settings.sequence == "stream" else corpus.tokenizer.bos
        keys = frequent_ngrams(
            corpus.train, start, settings.lookup_order, least_count, settings.lookup_rows
        )
        rows = plan.choose("lookup_rows", len(keys), "one for each of the commonest n-grams")
        counted[LOOKUP_KEYS] = np.pad(keys, (0, rows - len(keys)), constant_values=UNUSED)
    if settings.embedding_start == "counts":
        with computing(settings.threads), fork_rng([]):
            torch.manual_seed(settings.seed)
            counted["embedding"] = vectors_from_neighbours(corpus.train, settings.embedding).numpy()
    if counted:
        write_arrays(run.initial_path, counted, {})


def fit(run: Run, corpus: Corpus, plan: Plan, watcher: Watcher) -> Summary:
    settings, tokenizer, parameters = plan.settings, corpus.tokenizer, run.record.parameters
    with computing(settings.threads), fork_rng([]), leading(run, settings) as team:
        task, trainer = assemble(run, corpus, settings, watcher, team)
        first_step, validation = trainer.at.step, task.validation
        watcher.planned(
            f"{run.path}: {settings.cell.upper()} with {parameters:,} parameters on "
            f"{corpus.train.tokens:,} tokens, vocabulary {len(tokenizer):,}",
            plan.choices,
        )
        watcher.note(f"All settings and their reasons are in {run.config_path}.")
        if settings.max_size:
            watcher.note(
                f"The network takes {in_megabytes(saved_bytes(settings, len(tokenizer)))}, and "
                f"about {in_megabytes(int8_bytes(settings, len(tokenizer)))} after export --int8."
                + " An export leaves out the n-gram part."
                * settings.with_ngram
            )
        if validation.check_tokens < corpus.valid.tokens:
            watcher.note(
                f"To save time, the rows below use about {validation.check_tokens:,} of the "
                f"{corpus.valid.tokens:,} validation tokens."
            )
        trigram = _cheap_trigram(corpus, settings, validation.final_tokens)
        text = corpus.valid.excerpt(validation.final_tokens, settings.sequence == "stream")
        before = log_probs_before(run, task, text)
        trainer.fit()
        if team.size > 1 and trainer.at.step > first_step:
            megabytes = team.bytes_summed / (trainer.at.step - first_step) / 1e6
            watcher.note(f"{team.size} workers summed {megabytes:.2f} MB a step.")
        if run.record.continues:
            try_a_blend(run, task, trainer, watcher)
        log_probs = task.log_probs(text)
    figures: dict[str, Any] = {"tokens_trained": trainer.at.tokens, "trigram_perplexity": trigram}
    mixes = settings.with_ngram
    if before is not None:
        start, after = (fit_mixture(run, text, x)[0] if mixes else x for x in (before, log_probs))
        figures["start_perplexity"] = perplexity(-float(start.mean()))
        worse = after.mean() < start.mean() or log_probs.mean() < before.mean()
        if run.record.continues and worse:
            keep_the_parent(run, before)
            log_probs = before
    if mixes:
        log_probs, parts = fit_mixture(run, text, log_probs)
        figures |= parts
    final = -float(log_probs.mean()), len(log_probs)
    return finish(run, corpus, settings.sequence, *final, seconds=trainer.budget.clock(), **figures)


def assemble(
    run: Run, corpus: Corpus, settings: Settings, watcher: Watcher, team: Team
) -> tuple[LanguageTask, Trainer]:
    """The same network and position, in every worker."""
    assert run.record.validation  # the plan has put it there
    torch.manual_seed(settings.seed)
    task = LanguageTask(corpus, settings, run.record.validation)
    if run.initial_path.exists():
        load_weights(task.network, read_arrays(run.initial_path)[0], whole=False)
    task.final_validation_ratio += BLEND_CHECKS * run.record.continues
    trainer = Trainer(task, settings, run, watcher, task.validation.checks, team)
    if run.record.continues and not trainer.at.step:
        trainer.at.epoch, trainer.at.batch = task.position_after(run.record.earlier_tokens)
    return task, trainer


def _cheap_trigram(corpus: Corpus, settings: Settings, valid_tokens: int) -> float | None:
    """A trigram's perplexity on the same tokens, unless that would eat into the time or memory."""
    most_tokens = _TRIGRAM_TOKENS
    if settings.time:
        most_tokens = min(most_tokens, parse_seconds(settings.time) * _TRIGRAM_TOKENS_PER_SECOND)
    if corpus.train.tokens > most_tokens or settings.with_ngram:
        return None
    return trigram_perplexity(corpus, settings.sequence, valid_tokens)
