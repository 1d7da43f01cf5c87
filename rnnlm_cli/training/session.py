"""One sitting of training a language model: plan it, run the loop, and sum it up."""

from typing import Any

import torch
from torch.random import fork_rng

from rnnlm_cli.choices import Plan
from rnnlm_cli.config import Given, Settings, parse_seconds
from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.idle_flags import warn_of_idle_flags
from rnnlm_cli.machine import torchrun_placement
from rnnlm_cli.network.runtime import choose_device, computing, load_weights
from rnnlm_cli.storage.files import read_arrays, write_atomically
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.training.distributed.launch import leading
from rnnlm_cli.training.distributed.team import Team
from rnnlm_cli.training.language_task import LanguageTask
from rnnlm_cli.training.loop import Trainer
from rnnlm_cli.training.ngram_run import trigram_perplexity
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import plan_hardware, plan_training
from rnnlm_cli.training.request import finish

_TRIGRAM_TOKENS = 3e6
_TRIGRAM_TOKENS_PER_SECOND = 1e4  # of --time, of which it then takes under 0.5%


def plan_and_fit(run: Run, corpus: Corpus, plan: Plan, flags: Given, watcher: Watcher) -> Summary:
    device, seconds = choose_device(plan.get("device")), None
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    if plan.get("time"):
        with computing(plan.get("threads")), fork_rng([]):
            speed = cost.measure_speed(device, plan.get("precision")) * workers**0.8
        left = parse_seconds(plan.get("time")) - watcher.clock()
        if left < 2:
            warn("Starting up took nearly all of --time. Allow more for a useful model.")
        seconds = max(0.5, 0.9 * left) * speed
    plan_hardware(plan, corpus, device.type == "cuda", workers)
    validation = plan_training(plan, corpus, seconds, fine_tuning=run.initial_path.exists())
    warn_of_idle_flags(
        flags, exact_softmax=plan.get("softmax") == "exact", under_torchrun=placement
    )
    write_atomically(run.config_path, plan.as_toml(Settings.names()))
    parameters = cost.parameters(plan.settings, len(corpus.tokenizer))
    run.begin(parameters=parameters, validation=validation)
    return fit(run, corpus, plan, watcher)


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
        if validation.check_tokens < corpus.valid.tokens:
            watcher.note(
                f"To save time, the rows below use about {validation.check_tokens:,} of the "
                f"{corpus.valid.tokens:,} validation tokens."
            )
        trigram = _cheap_trigram(corpus, settings, validation.final_tokens)
        trainer.fit()
        if team.size > 1 and trainer.at.step > first_step:
            megabytes = team.bytes_summed / (trainer.at.step - first_step) / 1e6
            watcher.note(f"{team.size} workers summed {megabytes:.2f} MB a step.")
        final = task.final_validation(trainer.validator.best_loss)
    figures: dict[str, Any] = {
        "tokens_trained": trainer.at.tokens,
        "seconds": trainer.budget.clock(),
    }
    return finish(run, corpus, settings.sequence, *final, trigram_perplexity=trigram, **figures)


def assemble(
    run: Run, corpus: Corpus, settings: Settings, watcher: Watcher, team: Team
) -> tuple[LanguageTask, Trainer]:
    """The same network and position, in every worker."""
    assert run.record.validation  # the plan has put it there
    torch.manual_seed(settings.seed)
    task = LanguageTask(corpus, settings, run.record.validation)
    if run.initial_path.exists():
        load_weights(task.network, read_arrays(run.initial_path)[0])
    return task, Trainer(task, settings, run, watcher, task.validation.checks, team)


def _cheap_trigram(corpus: Corpus, settings: Settings, valid_tokens: int) -> float | None:
    """A trigram's perplexity on the same tokens, unless that would eat into the time or memory."""
    most_tokens = _TRIGRAM_TOKENS
    if settings.time:
        most_tokens = min(most_tokens, parse_seconds(settings.time) * _TRIGRAM_TOKENS_PER_SECOND)
    if corpus.train.tokens > most_tokens:
        return None
    return trigram_perplexity(corpus, settings.sequence, valid_tokens)
