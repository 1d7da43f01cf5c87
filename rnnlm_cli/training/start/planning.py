"""From token ids to every setting, and to all else that fitting starts from."""

import contextlib
import dataclasses
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.lookup import FEWEST_TO_RELEARN
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.packed.model_file import file_bytes
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.system.machine import cores_each, torchrun_placement
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.ngram_part import estimate_part
from rnnlm_cli.training.pack.packer import NGRAM_FACTS_BYTES, RECITED_BYTES
from rnnlm_cli.training.plan import cost, size
from rnnlm_cli.training.plan.automatic import make_plan, plan_validation, usual_seconds
from rnnlm_cli.training.plan.facts import Budget, Facts, entropy_bits
from rnnlm_cli.training.plan.shape import has_tables, plan_ngrams
from rnnlm_cli.training.start.ngram_counts import FrequentNgrams, frequent_ngrams
from rnnlm_cli.training.start.origin import Start, describe, watch_of_load

_LEAST_COUNT = 3  # the lookup row of a rarer n-gram mostly memorises it
_MUCH_WIDER = 1.5


def plan_run(
    corpus: Corpus, settings: Settings, start: Start, watcher: Watcher
) -> tuple[Settings, Start]:
    """Choose every setting that is still open, and add the first weights that are counted."""
    start = dataclasses.replace(start, load=watch_of_load(settings))
    threads = cores_each(settings.workers)
    settings = settings.choose("one for each core that rnnlm may use", threads=threads)
    placement = torchrun_placement()
    workers = placement.size if placement else settings.workers

    with ThreadPoolExecutor(1) as other_thread:  # it counts while this one imports torch
        surveyed = other_thread.submit(survey, corpus, settings, start)
        from rnnlm_cli.training.start.speed import reference_machine

        machine = reference_machine(settings)
        facts, ngrams = surveyed.result()
    settings, start, other_bytes = _share_out_the_file(corpus, settings, start, watcher)
    budget = Budget(machine=machine, other_bytes=other_bytes, workers=workers)
    if settings.time:
        budget = _timed(budget, settings, start.load, watcher)

    settings = make_plan(settings, facts, budget)
    if start.continues and not start.stays_rounded:  # shrinking cannot change the width
        _suggest_a_wider_model(settings, facts, budget, watcher)
    _warn_of_idle_settings(corpus, settings, facts)
    validation = plan_validation(settings, facts, budget, corpus.valid.tokens)
    start = dataclasses.replace(start, validation=validation)
    return settings, with_counted_weights(start, corpus, settings, ngrams)


def survey(corpus: Corpus, settings: Settings, start: Start) -> tuple[Facts, FrequentNgrams | None]:
    """What the plan needs to know. The n-grams are counted only if there may be new lookup rows."""
    train, tokenizer = corpus.train, corpus.tokenizer
    facts = Facts(
        tokens=train.tokens,
        sequences=train.sequences,
        vocab_size=len(tokenizer),
        token_bits=entropy_bits(train.counts),
        has_whole_words=tokenizer.tokens_are_words,
        labels_fix_lengths=bool(tokenizer.labels) and _labels_fix_lengths(corpus),
        inherited=start.inherited,
        continues=start.continues,
        earlier_tokens=start.earlier_tokens,
        packed_bytes=len(start.packed_weights),
    )
    if start.inherited or not has_tables(settings):
        return facts, None
    least_count = _LEAST_COUNT if settings.is_open("lookup_rows") else 1
    ngrams = frequent_ngrams(corpus, plan_ngrams(settings, facts), least_count)
    # All other n-grams share one more row.
    return dataclasses.replace(facts, frequent_ngrams=len(ngrams.keys) + 1), ngrams


def _labels_fix_lengths(corpus: Corpus) -> bool:
    """In prose, punctuation is hard to predict, and stressing it costs 5% of the perplexity."""
    text = corpus.train.excerpt(200_000, in_runs=False)
    assert text.starts is not None
    counts = Counter(zip(text.starts.tolist(), text.lengths.tolist(), strict=True))
    commonest = {label: count for (label, _), count in reversed(counts.most_common())}
    return sum(count for count in commonest.values() if count >= 10) > counts.total() / 2


def with_counted_weights(
    start: Start, corpus: Corpus, settings: Settings, ngrams: FrequentNgrams | None
) -> Start:
    from rnnlm_cli.training.start.first_embedding import first_embedding

    text = corpus.train
    first_batch = cost.first_batch_tokens(settings, text.tokens, text.sequences)
    largest_batch = min(text.tokens, settings.batch_growth * first_batch)
    cost.require_memory(settings, len(corpus.tokenizer), largest_batch)
    weights = dict(start.weights)
    row_counts = None
    if ngrams and settings.lookup_rows:
        weights["lookup_keys"], row_counts = ngrams.for_rows(settings.lookup_rows)
    if settings.embedding_start == "counts" and not start.inherited:
        weights["embedding"] = first_embedding(corpus, settings)
    return dataclasses.replace(start, weights=weights, row_counts=row_counts)


def _share_out_the_file(
    corpus: Corpus, settings: Settings, start: Start, watcher: Watcher
) -> tuple[Settings, Start, int]:
    """Set its limit, and add any n-gram part. Also returns the bytes that are not for weights."""
    other_bytes = len(file_bytes(describe(corpus, settings), b"")) + RECITED_BYTES
    least_bytes = other_bytes + size.narrowest_bytes(settings, len(corpus.tokenizer))
    seconds = parse_seconds(settings.time) if settings.time else usual_seconds(corpus.train.tokens)
    settings = size.plan_limit(settings, seconds, max(2 * least_bytes, start.file_bytes))
    if settings.with_ngram and not start.ngram:
        spare_bytes = size.allowed_bytes(settings) - least_bytes
        start = dataclasses.replace(
            start, ngram=estimate_part(corpus, settings, spare_bytes, watcher)
        )
    if start.ngram:
        other_bytes += len(start.ngram.packed) + NGRAM_FACTS_BYTES
    return settings, start, other_bytes


def _timed(budget: Budget, settings: Settings, load: LoadWatch | None, watcher: Watcher) -> Budget:
    """With what `--time` leaves, in seconds of a reference machine."""
    from rnnlm_cli.training.start.speed import measure_speed

    allowed = parse_seconds(settings.time)
    if load:
        settings = dataclasses.replace(settings, threads=load.threads_that_fit(settings.threads))
    machine, speed = measure_speed(settings, allowed)
    left = allowed - watcher.clock()
    if left < 2:
        warn("Starting up took nearly all of --time. Allow more for a useful model.")
    seconds = max(0.5, 0.9 * left) * speed * budget.workers**0.8
    return dataclasses.replace(budget, machine=machine, seconds=seconds)


def _suggest_a_wider_model(
    settings: Settings, facts: Facts, budget: Budget, watcher: Watcher
) -> None:
    kept = ("sequence", "cell", "layers", "textbook", "optimizer", "max_size")
    anew = Settings.of(**{name: getattr(settings, name) for name in kept})
    facts = dataclasses.replace(facts, inherited=False, continues=False, packed_bytes=0)
    with contextlib.suppress(InputError):  # no new model fits in the size
        width = make_plan(anew, facts, budget).hidden
        if width >= _MUCH_WIDER * settings.hidden:
            watcher.note(
                "This time would be better spent on a larger model: a new one would have a width "
                f"of {width}, not {settings.hidden}. To get it, train without --init-from."
            )


def _warn_of_idle_settings(corpus: Corpus, settings: Settings, facts: Facts) -> None:
    first_batch = cost.first_batch_tokens(settings, facts.tokens, facts.sequences)
    (doubling,) = cost.growth_points(first_batch, 2)
    most_tokens = facts.earlier_tokens + settings.epochs * facts.tokens
    is_one_pass = most_tokens <= facts.tokens or settings.epochs < FEWEST_TO_RELEARN
    warn_of_idle_flags(
        settings.flags(),
        softmax=settings.softmax,
        lookup_rows=settings.lookup_rows,
        tokens_are_characters=corpus.tokenizer.tokens_are_characters,
        ends_before_growth=settings.batch_growth > 1 and most_tokens < doubling,
        ends_before_relearning=settings.lookup_rows > 0 and is_one_pass,
        is_inherited=facts.inherited,
        under_torchrun=bool(torchrun_placement()),
    )
