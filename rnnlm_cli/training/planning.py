"""From token ids to every setting, and to all else that fitting starts from."""

import contextlib
import dataclasses
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.network.forward import cell_mark
from rnnlm_cli.network.lookup import FEWEST_TO_RELEARN
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.group import parse_seconds, warn_of_idle_flags
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import read_arrays, write_arrays, write_atomically
from rnnlm_cli.storage.model_file import Description, file_bytes
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import LoadWatch, torchrun_placement
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.training.ngram_counts import FrequentNgrams, frequent_ngrams
from rnnlm_cli.training.ngram_part import UNFITTED_WEIGHT, NgramPart, estimate_part
from rnnlm_cli.training.packing import NGRAM_FACTS_BYTES, RECITED_BYTES
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import make_plan, plan_validation, usual_seconds
from rnnlm_cli.training.plan.facts import Budget, Facts, entropy_bits, reference_machine
from rnnlm_cli.training.plan.shape import has_tables, plan_ngrams, plan_workers
from rnnlm_cli.training.team.processes import Helpers, count_processes

_LEAST_COUNT = 3  # the lookup row of a rarer n-gram mostly memorises it
_MUCH_WIDER = 1.5
_PACKED = "packed"  # among the first weights, the bytes of the parent's


@dataclass(frozen=True, kw_only=True)
class Start:
    weights: Arrays = field(default_factory=dict)  # any that are not random
    ngram: NgramPart | None = None  # of a run trained --with-ngram
    validation: Validation = field(default_factory=lambda: Validation(1, 1, 1))
    row_counts: Ids | None = None  # of the lookup rows, if planning has counted them

    inherited: bool = False  # the weights are a trained model's
    file_bytes: int = 0  # the size of the file that they came from, if they were packed
    recited: int = 0  # private strings of other texts, which they give away
    continues: bool = False  # they were trained on this same text
    earlier_tokens: int = 0  # that they read of it
    packed_weights: bytes = b""  # the same weights as a model file holds them
    stays_rounded: bool = False  # to the steps of `packed_weights`, all through training


def describe(corpus: Corpus, settings: Settings) -> Description:
    return Description(
        settings=settings,
        tokenizer=corpus.tokenizer,
        has_own_tokens=corpus.has_own_tokens,
        cell_mark=cell_mark(settings.cell),
    )


def save_start(run: Run, corpus: Corpus, settings: Settings, start: Start) -> None:
    """From now on, the run can be resumed without its text."""
    write_atomically(run.config_path, settings.as_toml(Settings.fields()))
    if start.weights:
        packed = {_PACKED: np.frombuffer(start.packed_weights, np.uint8)}
        write_arrays(run.initial_path, start.weights | packed, {})
    if start.ngram:
        write_arrays(run.ngram_path, start.ngram.table().as_arrays(), {})
        run.update(order=len(start.ngram.entries), ngram_weight=UNFITTED_WEIGHT)
    run.begin(
        parameters=count_parameters(settings, len(corpus.tokenizer)),
        cell_mark=cell_mark(settings.cell),
        validation=start.validation,
        continues=start.continues,
        earlier_tokens=start.earlier_tokens,
        parent_recited=start.recited,
    )


def load_start(run: Run, settings: Settings) -> tuple[Corpus, Start]:
    record, saved = run.record, SavedModel(run.path)
    assert record.validation  # `save_start` put it there
    tokenizer = saved.description.tokenizer
    train, valid = (TokenStore.open(run.work / part, len(tokenizer)) for part in ("train", "valid"))
    corpus = Corpus(tokenizer, train, valid, saved.description.has_own_tokens, run.is_held_out)

    weights = read_arrays(run.initial_path)[0] if run.initial_path.exists() else {}
    packed_weights = weights.pop(_PACKED).tobytes() if _PACKED in weights else b""
    return corpus, Start(
        weights=weights,
        ngram=NgramPart.of(saved.ngram().table) if run.ngram_path.exists() else None,
        validation=record.validation,
        inherited="init_from" in record.paths,
        continues=record.continues,
        earlier_tokens=record.earlier_tokens,
        packed_weights=packed_weights,
    )


def plan_run(
    corpus: Corpus, settings: Settings, start: Start, watcher: Watcher, helpers: Helpers
) -> tuple[Settings, Start]:
    """Choose every setting that is still open, and add the first weights that are counted."""
    settings = settings.on_all_cores()
    load = LoadWatch()
    if settings.device in ("auto", "cpu"):  # they import torch while this process does
        likely = with_workers(settings, corpus, settings.threads)
        with contextlib.suppress(OSError):  # it is tried again, and reported then
            helpers.keep(count_processes(likely) - 1)

    with ThreadPoolExecutor(1) as other_thread:  # it counts while this one imports torch
        surveyed = other_thread.submit(survey, corpus, settings, start)
        from rnnlm_cli.network.runtime import choose_device

        machine = reference_machine(choose_device(settings.device).type)
        facts, ngrams = surveyed.result()
    settings, start, other_bytes = _share_out_the_file(corpus, settings, start, watcher)
    cores = settings.threads
    if settings.time and not settings.is_given("threads"):  # any other run must be repeatable
        cores = min(cores, load.free_cores(helpers.cpu_seconds()))
    # Two processes lose little on one free core, and the other program may soon end.
    processes = 1 if machine.is_gpu else max(cores, min(2, settings.threads))
    settings = with_workers(settings, corpus, processes)
    budget = Budget(machine=machine, other_bytes=other_bytes)
    if settings.time:
        budget = _timed(budget, settings, cores, watcher)

    settings = make_plan(settings, facts, budget)
    if start.continues and not start.stays_rounded:  # shrinking cannot change the width
        _suggest_a_wider_model(settings, facts, budget, watcher)
    _warn_of_idle_settings(corpus, settings, facts)
    validation = plan_validation(settings, facts, budget, corpus.valid.tokens)
    start = dataclasses.replace(start, validation=validation)
    return settings, with_counted_weights(start, corpus, settings, ngrams)


def with_workers(settings: Settings, corpus: Corpus, cores: int) -> Settings:
    """For so many cores on each machine. torchrun gets at least the processes that it asks for."""
    placement, text = torchrun_placement(), corpus.train
    fewest = placement.machines * placement.local_size
    return plan_workers(settings, text.tokens, text.sequences, fewest, placement.machines * cores)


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
    from rnnlm_cli.training.first_embedding import first_embedding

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
    least_bytes = other_bytes + cost.narrowest_bytes(settings, len(corpus.tokenizer))
    seconds = parse_seconds(settings.time) if settings.time else usual_seconds(corpus.train.tokens)
    settings = cost.plan_limit(settings, seconds, max(2 * least_bytes, start.file_bytes))
    if settings.with_ngram and not start.ngram:
        spare_bytes = cost.allowed_bytes(settings) - least_bytes
        start = dataclasses.replace(
            start, ngram=estimate_part(corpus, settings, spare_bytes, watcher)
        )
    if start.ngram:
        other_bytes += len(start.ngram.packed) + NGRAM_FACTS_BYTES
    return settings, start, other_bytes


def _timed(budget: Budget, settings: Settings, cores: int, watcher: Watcher) -> Budget:
    """With what `--time` leaves, in seconds of a reference machine."""
    from rnnlm_cli.training.speed import measure_speed

    allowed = parse_seconds(settings.time)
    machine, speed = measure_speed(settings, allowed, cores)
    left = allowed - watcher.clock()
    if left < 2:
        warn("Starting up took nearly all of --time. Allow more for a useful model.")
    seconds = max(0.5, 0.9 * left) * speed
    return dataclasses.replace(budget, machine=machine, seconds=seconds)


def _suggest_a_wider_model(
    settings: Settings, facts: Facts, budget: Budget, watcher: Watcher
) -> None:
    kept = ("sequence", "cell", "layers", "textbook", "optimizer", "max_size", "workers")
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
    )
