"""The second stage of `train`: from token ids to a job in which every setting is chosen."""

import copy
import dataclasses
from pathlib import Path

from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.storage.packed.model_file import Description, file_bytes
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.system.machine import cores_each, torchrun_placement
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.job import Job, Start
from rnnlm_cli.training.ngram_part import estimate_part
from rnnlm_cli.training.pack.packer import NGRAM_FACTS_BYTES
from rnnlm_cli.training.plan import automatic, cost, size, tables

_LOOKUP_FLAGS = ("lookup_order", "lookup_width", "lookup_dropout", "lookup_pace")


def plan_job(
    corpus: Corpus, begun: Plan, description: Description, start: Start, watcher: Watcher
) -> Job:
    """`begun` has the settings that were given, and those that reading the text has chosen."""
    # A run that is planned in epochs keeps its threads, since its exact result depends on them.
    load = LoadWatch() if begun.get("time") and "threads" not in begun.given else None
    # These import torch, which takes seconds.
    from rnnlm_cli.network.runtime import choose_device
    from rnnlm_cli.training.plan.first_weights import first_embedding, first_keys

    plan = copy.deepcopy(begun)
    for choice in start.choices:
        plan.fix(*choice)
    plan.choose("threads", cores_each(plan.get("workers")), "one for each core that rnnlm may use")
    on_cuda = choose_device(plan.get("device")).type == "cuda"
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    if workers > 1:  # they would take each other for other programs
        load = None

    other_bytes = len(file_bytes(description, b""))
    least_bytes = other_bytes + size.narrowest_bytes(plan, len(corpus.tokenizer))
    likely_seconds = automatic.likely_seconds(plan, corpus.train.tokens)
    size.plan_limit(plan, likely_seconds, max(2 * least_bytes, start.file_bytes))
    if plan.get("with_ngram") and not start.ngram:
        spare_bytes = size.allowed_bytes(plan.settings) - least_bytes
        ngram = estimate_part(corpus, plan.settings, spare_bytes, watcher)
        start = dataclasses.replace(start, ngram=ngram)
    if start.ngram:
        other_bytes += len(start.ngram.packed) + NGRAM_FACTS_BYTES
    seconds = _seconds_to_train(plan, workers, load, watcher) if plan.get("time") else None

    automatic.plan_hardware(plan, corpus, on_cuda, workers)
    planned = automatic.plan_training(plan, corpus, seconds, start, other_bytes)
    if start.continues:
        width = automatic.better_width(plan, corpus, seconds, other_bytes)
        if width:
            watcher.note(
                "This time would be better spent on a larger model: a new one would have a width "
                f"of {width}, not {plan.get('hidden')}. To get it, train without --init-from."
            )
    weights = dict(start.weights)
    if plan.get("lookup_rows") and not start.inherited:
        least_count = tables.least_count(plan, len(corpus.tokenizer), planned.epochs)
        weights["lookup_keys"] = first_keys(corpus, plan, least_count)
        tables.plan_row_width(plan, planned.spare_bytes, planned.epochs)
    cost.require_memory(plan.settings, len(corpus.tokenizer), planned.batch_tokens)
    if plan.get("embedding_start") == "counts" and not start.inherited:
        weights["embedding"] = first_embedding(corpus, plan.settings)
    start = dataclasses.replace(start, weights=weights)

    validation = automatic.plan_validation(plan.settings, corpus, planned.seconds, bool(seconds))
    return Job(corpus, plan, validation, description, start, load=load)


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


def warn_of_idle_settings(job: Job, flags: Given) -> None:
    """`flags` are the settings that the user typed."""
    settings = job.plan.settings
    if settings.softmax == "exact":
        warn_of_idle_flags(flags, ["candidates"], "this run uses the exact softmax")
    if not settings.lookup_rows:
        reason = "this network has no lookup tables; --lookup-rows adds them"
        warn_of_idle_flags(flags, _LOOKUP_FLAGS, reason)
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
    if job.validation.check_tokens < corpus.valid.tokens:
        watcher.note(
            f"To save time, the rows below use about {job.validation.check_tokens:,} of the "
            f"{corpus.valid.tokens:,} validation tokens."
        )
