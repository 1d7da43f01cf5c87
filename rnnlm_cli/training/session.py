"""One sitting of training a language model: plan it, run the loop, and sum it up."""

import dataclasses
import time

import torch

from rnnlm_cli.config import Settings, parse_seconds
from rnnlm_cli.events import Choice, Watcher
from rnnlm_cli.inference.evaluate import perplexity
from rnnlm_cli.machine import torchrun_placement
from rnnlm_cli.network.runtime import choose_device, computing, load_weights
from rnnlm_cli.planning import Plan
from rnnlm_cli.storage.files import read_arrays, write_atomically
from rnnlm_cli.storage.run import Run
from rnnlm_cli.storage.summary import Summary
from rnnlm_cli.text.corpus import Corpus
from rnnlm_cli.training import cost
from rnnlm_cli.training.language import LanguageTask
from rnnlm_cli.training.launch import leading
from rnnlm_cli.training.loop import Trainer
from rnnlm_cli.training.ngram import trigram_perplexity
from rnnlm_cli.training.plan import plan_hardware, plan_training
from rnnlm_cli.training.team import Team

_TRIGRAM_TOKENS = 3e6
_TRIGRAM_TOKENS_PER_SECOND = 1e4  # of --time, of which it then takes under 0.5%


def plan_and_fit(run: Run, corpus: Corpus, plan: Plan, watcher: Watcher, started: float) -> Summary:
    device, seconds = choose_device(plan.get("device")), None
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    if plan.get("time"):
        with computing(plan.get("threads")), torch.random.fork_rng(devices=[]):
            speed = cost.measure_speed(device, plan.get("precision")) * workers**0.8
        left = parse_seconds(plan.get("time")) - (time.monotonic() - started)
        if left < 2:
            watcher.warn("Starting up took nearly all of --time. Allow more for a useful model.")
        seconds = max(0.5, 0.9 * left) * speed
    plan_hardware(plan, corpus, device.type == "cuda", workers)
    validation = plan_training(plan, corpus, seconds, fine_tuning=run.initial_path.exists())
    write_atomically(run.config_path, plan.as_toml(Settings))
    parameters = cost.parameters(plan.settings, len(corpus.tokenizer))
    run.update(state="training", parameters=parameters, validation=dataclasses.asdict(validation))
    return fit(run, corpus, plan.settings, plan.choices, watcher, started)


def fit(
    run: Run,
    corpus: Corpus,
    settings: Settings,
    choices: list[Choice],
    watcher: Watcher,
    started: float,
) -> Summary:
    validation, tokenizer = run.record["validation"], corpus.tokenizer
    parameters = run.record["parameters"]
    with (
        computing(settings.threads),
        torch.random.fork_rng(devices=[]),
        leading(run, settings) as team,
    ):
        task, trainer = assemble(run, corpus, settings, watcher, started, team)
        first_step = trainer.at.step
        watcher.planned(
            f"{run.path}: {settings.cell.upper()} with {parameters:,} parameters on "
            f"{corpus.train.tokens:,} tokens, vocabulary {len(tokenizer):,}",
            choices,
        )
        if validation["check_tokens"] < corpus.valid.tokens:
            watcher.note(
                f"The rows below use about {validation['check_tokens']:,} of the "
                f"{corpus.valid.tokens:,} validation tokens."
            )
        trigram = _cheap_trigram(corpus, settings, validation["final_tokens"])
        trainer.fit()
        if team.size > 1 and trainer.at.step > first_step:
            megabytes = team.bytes_summed / (trainer.at.step - first_step) / 1e6
            watcher.note(f"{team.size} workers summed {megabytes:.2f} MB a step.")
        loss, valid_tokens = task.final_validation(trainer.best_loss)
    summary = Summary(
        run=str(run.path),
        valid_perplexity=perplexity(loss),
        valid_tokens=valid_tokens,
        valid_is_whole=valid_tokens == corpus.valid.tokens,
        tokens_trained=trainer.at.tokens,
        epochs=trainer.at.tokens / corpus.train.tokens,
        seconds=trainer.seconds,
        parameters=parameters,
        vocab_size=len(tokenizer),
        tokenizer=tokenizer.kind,
        sequence=settings.sequence,
        trigram_perplexity=trigram,
    )
    run.finish(dataclasses.asdict(summary))
    return summary


def assemble(
    run: Run, corpus: Corpus, settings: Settings, watcher: Watcher, started: float, team: Team
) -> tuple[LanguageTask, Trainer]:
    """The same network and position, in every worker."""
    validation = run.record["validation"]
    torch.manual_seed(settings.seed)
    task = LanguageTask(corpus, settings, validation["check_tokens"], validation["final_tokens"])
    if run.initial_path.exists():
        load_weights(task.network, read_arrays(run.initial_path)[0])
    return task, Trainer(task, settings, run, watcher, started, validation["checks"], team)


def _cheap_trigram(corpus: Corpus, settings: Settings, valid_tokens: int) -> float | None:
    """A trigram's perplexity on the same tokens, unless that would eat into the time or memory."""
    most_tokens = _TRIGRAM_TOKENS
    if settings.time:
        most_tokens = min(most_tokens, parse_seconds(settings.time) * _TRIGRAM_TOKENS_PER_SECOND)
    if corpus.train.tokens > most_tokens:
        return None
    return trigram_perplexity(corpus, settings.sequence, valid_tokens)
