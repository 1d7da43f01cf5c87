"""The second stage of `train`: from token ids to a job in which every setting is chosen."""

import contextlib
import copy
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.lookup import FEWEST_TO_RELEARN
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
from rnnlm_cli.training.pack.packer import NGRAM_FACTS_BYTES, RECITED_BYTES
from rnnlm_cli.training.plan import cost, size
from rnnlm_cli.training.plan.amount import plan_validation, usual_seconds
from rnnlm_cli.training.plan.automatic import Planned, make_plan
from rnnlm_cli.training.plan.facts import Budget, Facts
from rnnlm_cli.training.plan.growth import first_batch_tokens, growth_points
from rnnlm_cli.training.plan.machines import Machine
from rnnlm_cli.training.start.ngram_counts import FrequentNgrams
from rnnlm_cli.training.start.survey import survey

_MUCH_WIDER = 1.5


def plan_job(
    corpus: Corpus, begun: Plan, description: Description, start: Start, watcher: Watcher
) -> Job:
    """`begun` has the settings that were given, and those that reading the text has chosen."""
    # A run that is planned in epochs keeps its threads, since its exact result depends on them.
    load = LoadWatch() if begun.get("time") and "threads" not in begun.given else None
    plan = copy.deepcopy(begun)
    for choice in start.choices:
        plan.fix(*choice)
    plan.choose("threads", cores_each(plan.get("workers")), "one for each core that rnnlm may use")
    placement = torchrun_placement()
    workers = placement.size if placement else plan.get("workers")
    if workers > 1:  # they would take each other for other programs
        load = None

    with ThreadPoolExecutor(1) as other_thread:  # it counts while this one imports torch
        surveyed = other_thread.submit(survey, corpus, plan, start.inherited)
        from rnnlm_cli.training.start.speed import reference_machine

        machine = reference_machine(plan.settings)
        facts, ngrams = surveyed.result()

    start, other_bytes = _share_out_the_file(plan, corpus, description, start, watcher)
    seconds = None
    if plan.get("time"):
        machine, seconds = _time_to_train(plan, workers, load, watcher)
    budget = Budget(machine=machine, seconds=seconds, other_bytes=other_bytes, workers=workers)
    planned = make_plan(plan, facts, budget, start.origin)
    if start.continues and not start.stays_rounded:  # shrinking cannot change the width
        _suggest_a_wider_model(planned.plan, facts, budget, watcher)
    job = job_from_plan(planned, corpus, facts, ngrams, description, start)
    return dataclasses.replace(job, load=load)


def job_from_plan(
    planned: Planned,
    corpus: Corpus,
    facts: Facts,
    ngrams: FrequentNgrams | None,
    description: Description,
    start: Start,
) -> Job:
    """With the first weights that come from counting."""
    from rnnlm_cli.training.start.first_embedding import first_embedding

    settings = planned.plan.settings
    largest_batch = min(facts.tokens, settings.batch_growth * cost.batch_tokens(settings, facts))
    cost.require_memory(settings, facts.vocab_size, round(largest_batch))
    weights = dict(start.weights)
    row_counts = None
    if ngrams and settings.lookup_rows:
        weights["lookup_keys"], row_counts = ngrams.for_rows(settings.lookup_rows)
    if settings.embedding_start == "counts" and not start.inherited:
        weights["embedding"] = first_embedding(corpus, settings)
    start = dataclasses.replace(start, weights=weights)
    validation = plan_validation(
        settings,
        facts.vocab_size,
        corpus.valid.tokens,
        planned.machine,
        planned.seconds,
        bool(settings.time),
    )
    return Job(corpus, planned.plan, validation, description, start, row_counts=row_counts)


def _share_out_the_file(
    plan: Plan, corpus: Corpus, description: Description, start: Start, watcher: Watcher
) -> tuple[Start, int]:
    """Set its limit, and add any n-gram part. Also returns the bytes that are not for weights."""
    other_bytes = len(file_bytes(description, b"")) + RECITED_BYTES
    least_bytes = other_bytes + size.narrowest_bytes(plan, len(corpus.tokenizer))
    time = plan.get("time")
    seconds = parse_seconds(time) if time else usual_seconds(corpus.train.tokens)
    size.plan_limit(plan, seconds, max(2 * least_bytes, start.file_bytes))
    if plan.get("with_ngram") and not start.ngram:
        spare_bytes = size.allowed_bytes(plan.settings) - least_bytes
        ngram = estimate_part(corpus, plan.settings, spare_bytes, watcher)
        start = dataclasses.replace(start, ngram=ngram)
    if start.ngram:
        other_bytes += len(start.ngram.packed) + NGRAM_FACTS_BYTES
    return start, other_bytes


def _suggest_a_wider_model(plan: Plan, facts: Facts, budget: Budget, watcher: Watcher) -> None:
    kept = ("sequence", "cell", "layers", "textbook", "optimizer", "max_size")
    with contextlib.suppress(InputError):  # no new model fits in the size
        new = make_plan(Plan({name: plan.get(name) for name in kept}), facts, budget).plan
        if new.get("hidden") >= _MUCH_WIDER * plan.get("hidden"):
            watcher.note(
                "This time would be better spent on a larger model: a new one would have a width "
                f"of {new.get('hidden')}, not {plan.get('hidden')}. To get it, train without "
                "--init-from."
            )


def _time_to_train(
    plan: Plan, workers: int, load: LoadWatch | None, watcher: Watcher
) -> tuple[Machine, float]:
    """A machine to plan for, and what `--time` leaves in seconds of that machine."""
    from rnnlm_cli.training.start.speed import measure_speed

    allowed = parse_seconds(plan.get("time"))
    settings = plan.settings
    if load:
        settings = dataclasses.replace(settings, threads=load.threads_that_fit(settings.threads))
    machine, speed = measure_speed(settings, allowed)
    left = allowed - watcher.clock()
    if left < 2:
        warn("Starting up took nearly all of --time. Allow more for a useful model.")
    return machine, max(0.5, 0.9 * left) * speed * workers**0.8


def warn_of_idle_settings(job: Job, flags: Given) -> None:
    """`flags` are the settings that the user typed."""
    settings, text = job.plan.settings, job.corpus.train
    (doubling,) = growth_points(first_batch_tokens(settings, text.tokens, text.sequences), 2)
    most_tokens = job.start.earlier_tokens + settings.epochs * text.tokens
    is_one_pass = most_tokens <= text.tokens or settings.epochs < FEWEST_TO_RELEARN
    warn_of_idle_flags(
        flags,
        softmax=settings.softmax,
        lookup_rows=settings.lookup_rows,
        token_kind=job.corpus.tokenizer.kind,
        ends_before_growth=settings.batch_growth > 1 and most_tokens < doubling,
        ends_before_relearning=settings.lookup_rows > 0 and is_one_pass,
        is_inherited=job.start.inherited,
        under_torchrun=bool(torchrun_placement()),
    )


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
