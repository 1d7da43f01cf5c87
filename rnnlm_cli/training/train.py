"""`rnnlm train`, from the text to a finished run: read, plan, fit, pack and save."""

import importlib
from dataclasses import replace

from rnnlm_cli.errors import needing_extra
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Running
from rnnlm_cli.storage.modes import restoring_umask
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.system.machine import torchrun_placement
from rnnlm_cli.training.job import Start
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.saving import (
    finished_summary,
    run_keeper,
    save_job,
    save_model,
    save_result,
    save_text,
)
from rnnlm_cli.training.start.opening import opened_run
from rnnlm_cli.training.start.parent.inheritance import Parent
from rnnlm_cli.training.start.planning import announce, plan_job, warn_of_idle_settings
from rnnlm_cli.training.start.reading import read_text
from rnnlm_cli.training.start.resuming import resumed_job


def train(asked: Request, watcher: Watcher) -> Summary:
    _require_extras(asked)
    with (
        restoring_umask(),
        watcher.stopwatch.skipping_pauses(),
        opened_run(asked, watcher) as (run, request),
    ):
        if run.record.state == "finished":
            return finished_summary(run, watcher)
        if run.record.state == "training":
            job = resumed_job(run, request, watcher)
        else:
            parent = Parent.named_by(request)
            text = read_text(request, parent, run.work, watcher, limits_size=True)
            start = parent.hand_over(text, request, watcher) if parent else Start()
            job = plan_job(text.prepared.corpus, text.plan, text.description, start, watcher)
            warn_of_idle_settings(job, request.flags)
            save_text(run, text)
            validation = request.validation or job.validation
            job = replace(job, validation=validation, is_held_out=run.is_held_out)
            save_job(run, job)
            del parent, text, start  # they are large
        job = job.with_ngram_scored()

        # These import torch, which takes seconds. A mistake in the input is reported before that.
        from rnnlm_cli.training.distributed.launch import as_leader
        from rnnlm_cli.training.fitting import fit_job

        with (
            as_leader(run, job.plan.settings) as team,
            run_keeper(run, job.plan.settings) as keeper,
        ):
            announce(job, run.path, run.config_path, watcher)
            packed, result = fit_job(job, keeper, watcher, team)
            given_away = save_model(run, packed, result)
        return save_result(run, job.corpus, result, run.packed_path, given_away)


def _require_extras(request: Request) -> None:
    if request.given.get("tensorboard"):
        with needing_extra("tensorboard"):
            importlib.import_module("tensorboard")


def served_as_helper(request: Request) -> bool:
    """Under torchrun, every rank but the first only helps that one, and is then done."""
    placement = torchrun_placement()
    if not placement or placement.rank == 0:
        return False
    from rnnlm_cli.training.distributed.worker import help_train

    help_train(placement, Running.among(request.given).device)
    return True
