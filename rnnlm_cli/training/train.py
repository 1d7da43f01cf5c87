"""`rnnlm train`: open or create the run, and prepare its text.

torch is imported only after that, so a mistake in the input is reported at once.
"""

import dataclasses
import importlib
import shutil
from pathlib import Path

from rnnlm_cli.errors import InputError, needing_extra, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import load_recurrent
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given, flag
from rnnlm_cli.settings.training import OPERATIONAL, Running, Settings
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run, all_runs, is_run
from rnnlm_cli.system.machine import cores_each, torchrun_placement
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.text.corpus.sources import PARTS, Sources
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.request import Request, prepare_run
from rnnlm_cli.training.start.parent import keep_the_shape, start_from, with_parents_text


def served_as_helper(request: Request) -> bool:
    """Under torchrun, every rank but the first only helps that one, and is then done."""
    if not (placement := torchrun_placement()) or not placement.rank:
        return False
    from rnnlm_cli.training.distributed.worker import help_train

    help_train(placement, Running.among(request.given).device)
    return True


def train(request: Request, watcher: Watcher) -> Summary:
    if request.given.get("tensorboard"):
        with needing_extra("tensorboard"):
            importlib.import_module("tensorboard")
    with watcher.stopwatch.skipping_pauses():
        if request.resume and (run := _run_to_resume(request, watcher)):
            with run.locked():
                return _resume(Run.open(run.path), request, watcher)
        request = with_parents_text(request, watcher)
        sources = request.sources(watcher)
        facts = {"paths": request.paths(), "given": request.given}
        with Run.create(request.out, request.corpus[0], "recurrent", **facts) as run:
            return _start(run, sources, request, watcher)


def _start(run: Run, sources: Sources, request: Request, watcher: Watcher) -> Summary:
    plan = Plan(request.given)
    plan.choose("threads", cores_each(plan.get("workers")), "one for each core that rnnlm may use")
    parent = None
    if request.init_from:
        parent = load_recurrent(request.init_from, {}, Watcher())
        keep_the_shape(plan, parent, request.init_from)
    corpus = prepare_run(run, request, sources, plan, watcher)
    if parent:
        start_from(parent, run, corpus, plan, request, watcher)
    from rnnlm_cli.training.session import plan_and_fit

    return plan_and_fit(run, corpus, plan, request.flags, watcher)


def _run_to_resume(request: Request, watcher: Watcher) -> Run | None:
    if request.out:
        runs = [Run.open(request.out, "recurrent")] if is_run(request.out) else []
    else:
        corpus = request.paths()["corpus"]
        runs = [run for run in all_runs() if run.record.kind == "recurrent"]
        if request.init_from:
            runs = [
                r for r in runs if r.record.paths.get("init_from") == request.paths()["init_from"]
            ]
        runs = [run for run in runs if not corpus or run.record.paths["corpus"] == corpus]
    if runs:
        return min(runs, key=lambda run: run.record.state == "finished")
    if not (request.corpus or request.init_from):
        raise InputError(f"There is no run to resume in {request.out or './runs'}.")
    watcher.note("There is no run to resume, so this one starts from the beginning.")
    return None


def _resume(run: Run, request: Request, watcher: Watcher) -> Summary:
    if run.record.state == "preparing":
        watcher.note(f"{run.path} had not begun to train, so it starts from the beginning.")
        _require_same_settings(run, request, run.record.given, {})
        paths = {name: [Path(p) for p in paths] for name, paths in run.record.paths.items()}
        if request.corpus:
            paths |= {name: [Path(p) for p in given] for name, given in request.paths().items()}
        elif STDIN in paths["corpus"]:
            raise InputError(f"{run.path} was reading standard input. Pipe the text to `-` again.")
        request = Request(
            corpus=paths.pop("corpus"),
            given=Settings.checked(run.record.given) | request.given,
            from_config=frozenset(run.record.given),
            **{name: path for name, (path,) in paths.items()},  # type: ignore[arg-type]
        )
        sources = request.sources(watcher)
        shutil.rmtree(run.work, ignore_errors=True)
        run.work.mkdir()
        return _start(run, sources, request, watcher)

    run.verify_all()
    saved = dataclasses.asdict(run.settings())
    _require_same_settings(run, request, run.record.given, saved)
    _require_same_text(run, request, Settings(**saved))
    if run.record.summary:
        watcher.note(f"{run.path} is already finished.")
        return dataclasses.replace(run.record.summary, run=str(run.path))

    from rnnlm_cli.training.session import fit

    watcher.note(f"Resuming {run.path}.")
    changed = {name: value for name, value in request.given.items() if name in OPERATIONAL}
    if "threads" not in run.record.given:  # the machine or the team may be another by now
        saved["threads"] = cores_each((saved | changed)["workers"])
    if torchrun_placement():  # the helpers know only the command, and choose their backend by it
        saved["device"] = "auto"
    plan = Plan(saved | changed)
    plan.reasons.clear()  # they were shown when the run began
    return fit(run, Corpus.open(run.work, run.tokenizer()), plan, watcher)


def _require_same_settings(run: Run, request: Request, asked: Given, resolved: Given) -> None:
    """A setting may be what the run was first given, or what that resolved to."""
    asked = Settings.checked(asked)
    changes = [
        f"{flag(name)} was {(asked | resolved).get(name, 'not given')}, not {value}"
        for name, value in request.given.items()
        if name not in OPERATIONAL and value not in (asked.get(name), resolved.get(name), "auto")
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
    sources = Sources.find(
        request.corpus or [STDIN],
        request.valid,
        request.test,
        settings.exclude * bool(request.corpus),
    )
    for part in PARTS[not request.corpus :]:
        files = getattr(sources, part)
        if files and not has_fingerprint(files, settings, run.record.fingerprints.get(part, "")):
            what = "corpus" if part == "train" else f"--{part} text"
            raise InputError(
                f"Cannot resume {run.path}: the {what} ({files[0]}) has changed since it began. "
                f"`rnnlm train --resume --out {quoted(run.path)}` goes on with the original text."
            )
