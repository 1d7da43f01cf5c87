"""`--resume`: find the interrupted run, and make sure that it is asked for the same thing."""

import dataclasses
import shutil
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given, flag
from rnnlm_cli.settings.training import OPERATIONAL, Settings
from rnnlm_cli.storage.folders import all_runs, is_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system.load import LoadWatch
from rnnlm_cli.system.machine import cores_each, torchrun_placement
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.sources import Sources
from rnnlm_cli.text.readers import STDIN, expand
from rnnlm_cli.training.job import Job
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.saving import load_job


def find_run(request: Request, watcher: Watcher) -> Run | None:
    """That of `--out`, or else the newest with the same inputs. Unfinished ones come first."""
    if request.out:
        runs = [Run.open(request.out, "recurrent")] if is_run(request.out) else []
    else:
        runs = [run for run in all_runs() if _has_the_inputs(run, request)]
    unfinished = [run for run in runs if run.record.state != "finished"]
    if runs:
        return (unfinished or runs)[0]
    if not request.corpus and not request.init_from:
        raise InputError(f"There is no run to resume in {request.out or './runs'}.")
    watcher.note("There is no run to resume, so this one starts from the beginning.")
    return None


def _has_the_inputs(run: Run, request: Request) -> bool:
    named = request.paths()
    inputs = [name for name in ("corpus", "init_from") if named.get(name)]
    same = all(run.record.paths.get(name) == named[name] for name in inputs)
    return same and run.record.kind == "recurrent"


def restarted(run: Run, request: Request, watcher: Watcher) -> Request:
    """Clear a run that stopped before it began to train. Returns what it was asked for."""
    watcher.note(f"{run.path} had not begun to train, so it starts from the beginning.")
    _require_same_settings(run, request, resolved={})
    paths = run.record.paths
    if request.corpus:
        paths = paths | request.paths()
    elif str(STDIN) in paths["corpus"]:
        raise InputError(f"{run.path} was reading standard input. Pipe the text to `-` again.")
    shutil.rmtree(run.work, ignore_errors=True)
    run.work.mkdir()

    single = {name: Path(named[0]) for name, named in paths.items() if name != "corpus"}
    return Request(
        corpus=[Path(path) for path in paths["corpus"]],
        given=Settings.checked(run.record.given) | request.given,
        valid=single.get("valid"),
        test=single.get("test"),
        init_from=single.get("init_from"),
        from_config=frozenset(run.record.given),
    )


def resumed_job(run: Run, request: Request, watcher: Watcher) -> Job:
    watcher.note(f"Resuming {run.path}.")
    saved = dataclasses.asdict(run.settings())
    changed = {name: value for name, value in request.given.items() if name in OPERATIONAL}
    if "threads" not in run.record.given:  # the machine or the team may be another by now
        saved["threads"] = cores_each(changed.get("workers", saved["workers"]))
    if torchrun_placement():  # the helpers know only the command, and choose their backend by it
        saved["device"] = "auto"
    plan = Plan(saved | changed)
    plan.reasons.clear()  # they were shown when the run began
    job = load_job(run, plan)
    alone = plan.get("workers") == 1 and not torchrun_placement()
    if plan.get("time") and alone and "threads" not in run.record.given | changed:
        return dataclasses.replace(job, load=LoadWatch())
    return job


def require_same_run(run: Run, request: Request) -> None:
    run.verify_all()
    settings = run.settings()
    _require_same_settings(run, request, dataclasses.asdict(settings))
    _require_same_text(run, request, settings)


def _require_same_settings(run: Run, request: Request, resolved: Given) -> None:
    """A setting may be what the run was first given, or what that resolved to."""
    asked = Settings.checked(run.record.given)
    # Formats 1 and 2 kept any absolute path as it was typed.
    asked = dataclasses.replace(request, given=asked).without_absolute_paths().given
    changes = [
        f"{flag(name)} was {(asked | resolved).get(name, 'not given')}, not {value}"
        for name, value in Plan(request.given).given.items()
        if name not in OPERATIONAL and value not in (asked.get(name), resolved.get(name))
    ]
    parent = run.record.paths.get("init_from")
    if request.init_from and request.paths()["init_from"] != parent:
        changes.append(f"--init-from was {parent[0] if parent else 'not given'}")
    if changes:
        raise InputError(
            f"Cannot resume {run.path} with other settings: {'; '.join(changes)}. "
            "Leave them out, or start a new run without --resume."
        )


def _require_same_text(run: Run, request: Request, settings: Settings) -> None:
    """Whatever text is named again must be the run's. The run itself needs only its token ids."""
    if request.corpus:
        sources = Sources.find(request.corpus, request.valid, request.test, settings.exclude)
        named = {"train": sources.train, "valid": sources.valid, "test": sources.test}
    else:
        held_out = {"valid": request.valid, "test": request.test}
        named = {part: expand([path]) for part, path in held_out.items() if path}
    for part, files in named.items():
        if files and not has_fingerprint(files, settings, run.record.fingerprints.get(part, "")):
            what = "corpus" if part == "train" else f"--{part} text"
            raise InputError(
                f"Cannot resume {run.path}: the {what} ({files[0]}) has changed since it began. "
                f"`rnnlm train --resume --out {quoted(run.path)}` goes on with the original text."
            )
