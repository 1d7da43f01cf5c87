"""`rnnlm train`, from the text to a finished run: corpus, settings, fit, pack and save."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from pathlib import Path

from rnnlm_cli.errors import needing_extra
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import keep_as_closed_as
from rnnlm_cli.storage.record import Summary, Validation
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import restoring_umask, torchrun_placement
from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training import inheritance, resuming, saving
from rnnlm_cli.training.corpus import prepare
from rnnlm_cli.training.plan.cost import plan_limit
from rnnlm_cli.training.planning import Start, load_start, plan_run, save_start
from rnnlm_cli.training.team.processes import Helpers


def train(
    inputs: Inputs,
    settings: Settings,
    out: Path | None,
    watcher: Watcher,
    resume: bool = False,
    validation: Validation | None = None,
) -> Summary:
    """Give `validation` where it must be that of another run."""
    if settings.tensorboard:
        with needing_extra("tensorboard"):
            importlib.import_module("tensorboard")
    settings = saving.without_absolute_paths(settings, inputs)
    with restoring_umask(), watcher.stopwatch.skipping_pauses(), contextlib.ExitStack() as stack:
        helpers = stack.enter_context(Helpers())
        run = resuming.find_run(inputs, out, watcher) if resume else None
        if run:
            run = stack.enter_context(_reopened(run))
        if run and run.record.state != "preparing":
            resuming.require_same_run(run, inputs, settings)
            if run.record.state == "finished":
                return saving.finished_summary(run, watcher)
            watcher.note(f"Resuming {run.path}.")
            settings = resuming.resumed_settings(run, settings)
            corpus, start = load_start(run, settings)
            return _fit_and_save(run, corpus, settings, start, watcher, helpers)

        if run:
            inputs, settings = resuming.restarted(run, inputs, settings, watcher)
        elif inputs.init_from:
            inputs, settings = inheritance.with_parents_text(inputs, settings, watcher)
        files = find_parts(inputs, settings.exclude, watcher.note)
        run = run or stack.enter_context(
            saving.begin_run(inputs, files, settings, out, "recurrent")
        )
        corpus, settings, start = _read_and_plan(run, inputs, files, settings, watcher, helpers)
        start = dataclasses.replace(start, validation=validation or start.validation)
        save_start(run, corpus, settings, start)
        return _fit_and_save(run, corpus, settings, start, watcher, helpers)


@contextlib.contextmanager
def _reopened(run: Run) -> Iterator[Run]:
    keep_as_closed_as([run.path], run.path)
    with run.locked():
        yield Run.open(run.path)  # again: another trainer may have changed it before the lock


def _read_and_plan(
    run: Run,
    inputs: Inputs,
    files: dict[str, list[Path]],
    settings: Settings,
    watcher: Watcher,
    helpers: Helpers,
) -> tuple[Corpus, Settings, Start]:
    parent = SavedModel(inputs.init_from, "recurrent") if inputs.init_from else None
    if parent:
        settings = inheritance.with_parents_shape(settings, parent)
    # The tokens must fit in the usual size. The limit itself is chosen when they are known.
    limited = plan_limit(settings, parse_seconds(settings.time or "0"))
    corpus, read = prepare(run, files, limited, parent, watcher)
    settings = read.without("max_size") if settings.is_open("max_size") else read
    start = Start()
    if parent:
        settings, start = inheritance.hand_over(parent, run, corpus, settings, watcher)
    return corpus, *plan_run(corpus, settings, start, watcher, helpers)


def _fit_and_save(
    run: Run, corpus: Corpus, settings: Settings, start: Start, watcher: Watcher, helpers: Helpers
) -> Summary:
    # This imports torch, which takes seconds. A mistake in the input is reported before that.
    from rnnlm_cli.training.fitting import fit_and_pack

    with saving.run_keeper(run, settings) as keeper:
        _announce(run, corpus, settings, start.validation, watcher)
        packed, summary = fit_and_pack(corpus, settings, start, keeper, watcher, helpers)
        given_away = saving.save_model(run, packed, summary.tokens_trained)
    return saving.finish(run, summary, run.packed_path, given_away)


def _announce(
    run: Run, corpus: Corpus, settings: Settings, validation: Validation, watcher: Watcher
) -> None:
    vocab_size = len(corpus.tokenizer)
    watcher.planned(
        f"{run.path}: {settings.cell.upper()} with {count_parameters(settings, vocab_size):,} "
        f"parameters on {corpus.train.tokens:,} tokens, vocabulary {vocab_size:,}",
        settings.choices,
    )
    watcher.note(f"All settings and their reasons are in {run.config_path}.")
    if validation.check_tokens < corpus.valid.tokens:
        watcher.note(
            f"To save time, the rows below use about {validation.check_tokens:,} of the "
            f"{corpus.valid.tokens:,} validation tokens."
        )


def served_as_helper() -> bool:
    """Under torchrun, only the first process of each machine works. It starts its own helpers."""
    placement = torchrun_placement()
    if placement.machine and not placement.local_rank:
        from rnnlm_cli.training.team.leader import follow_leader

        follow_leader()
    return bool(placement.machine or placement.local_rank)
