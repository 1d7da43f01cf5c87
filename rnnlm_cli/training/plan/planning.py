"""The second stage of `train`: from token ids to a job in which every setting is chosen."""

import copy
import dataclasses
from pathlib import Path

from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.weights import count_parameters, saved_bytes
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.system.machine import cores_each, torchrun_placement
from rnnlm_cli.text.corpus.seen import is_training_figure
from rnnlm_cli.training.job import Job, Start, Text
from rnnlm_cli.training.ngram_part import estimate_part
from rnnlm_cli.training.plan import automatic, size


def plan_job(text: Text, start: Start, flags: Given, watcher: Watcher) -> Job:
    """`flags` are the settings that the user typed."""
    # A run that is planned in epochs keeps its threads, since its exact result depends on them.
    load = LoadWatch() if text.plan.get("time") and "threads" not in text.plan.given else None
    # These import torch, which takes seconds.
    from rnnlm_cli.network.runtime import choose_device
    from rnnlm_cli.training.plan.first_weights import counted_weights

    plan, corpus = copy.deepcopy(text.plan), text.prepared.corpus
    for choice in start.choices:
        plan.fix(*choice)
    plan.choose("threads", cores_each(plan.get("workers")), "one for each core that rnnlm may use")
    on_cuda = choose_device(plan.get("device")).type == "cuda"
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    if workers > 1:  # they would take each other for other programs
        load = None

    if plan.get("with_ngram") and not start.ngram:
        spare_bytes = size.spare_bytes(plan, len(corpus.tokenizer))
        ngram = estimate_part(corpus, plan.settings, spare_bytes, watcher)
        start = dataclasses.replace(start, ngram=ngram)
    ngram_bytes = len(start.ngram.as_bytes()) if start.ngram else 0
    seconds = _seconds_to_train(plan, workers, load, watcher) if plan.get("time") else None

    automatic.plan_hardware(plan, corpus, on_cuda, workers)
    planned = automatic.plan_training(plan, corpus, seconds, start, ngram_bytes)
    if start.continues:
        width = automatic.better_width(plan, corpus, seconds, ngram_bytes)
        if width:
            watcher.note(
                "This time would be better spent on a larger model: a new one would have a width "
                f"of {width}, not {plan.get('hidden')}. To train that one, leave out --init-from."
            )
    if not start.inherited:
        weights = counted_weights(corpus, plan, planned.least_count)
        start = dataclasses.replace(start, weights=weights)

    validation = automatic.plan_validation(plan.settings, corpus, planned.seconds, bool(seconds))
    job = Job(
        corpus, plan, validation, start, not is_training_figure(text.prepared.trained_share), load
    )
    _warn_of_idle_flags(job, flags)
    return job


def _seconds_to_train(plan: Plan, workers: int, load: LoadWatch | None, watcher: Watcher) -> float:
    """What `--time` leaves, in seconds of the reference machine."""
    from rnnlm_cli.training.plan.speed import measure_speed

    allowed = parse_seconds(plan.get("time"))
    settings = plan.settings
    if load:
        settings = dataclasses.replace(settings, threads=load.threads_that_fit(settings.threads))
    speed = measure_speed(settings, allowed) * workers**0.8
    left = allowed - watcher.clock()
    if left < 2:
        warn("Starting up took nearly all of --time. Allow more for a useful model.")
    return max(0.5, 0.9 * left) * speed


def _warn_of_idle_flags(job: Job, flags: Given) -> None:
    settings = job.plan.settings
    if settings.softmax == "exact":
        warn_of_idle_flags(flags, ["candidates"], "this run uses the exact softmax")
    if not settings.lookup_rows:
        reason = "this network has no lookup tables; --lookup-rows adds them"
        warn_of_idle_flags(flags, ["lookup_order", "lookup_dropout", "lookup_pace"], reason)
    if job.corpus.tokenizer.kind == "char":
        warn_of_idle_flags(flags, ["spelling_pace"], "each token is one character")
    if job.start.inherited:
        warn_of_idle_flags(flags, ["embedding_start"], "--init-from gives the starting weights")
    if torchrun_placement():
        warn_of_idle_flags(flags, ["workers"], "torchrun sets the number of workers")


def announce(job: Job, name: Path, config_path: Path, watcher: Watcher) -> None:
    settings, corpus = job.plan.settings, job.corpus
    vocab_size = len(corpus.tokenizer)
    watcher.planned(
        f"{name}: {settings.cell.upper()} with {count_parameters(settings, vocab_size):,} "
        f"parameters on {corpus.train.tokens:,} tokens, vocabulary {vocab_size:,}",
        job.plan.choices,
    )
    watcher.note(f"All settings and their reasons are in {config_path}.")
    if settings.max_size:
        note = (
            f"The network takes {size.in_megabytes(saved_bytes(settings, vocab_size))}, and about "
            f"{size.in_megabytes(size.int8_bytes(settings, vocab_size))} after export --int8."
        )
        if settings.with_ngram:
            note += " An export leaves out the n-gram part."
        watcher.note(note)
    if job.validation.check_tokens < corpus.valid.tokens:
        watcher.note(
            f"To save time, the rows below use about {job.validation.check_tokens:,} of the "
            f"{corpus.valid.tokens:,} validation tokens."
        )
