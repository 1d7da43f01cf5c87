"""`--resume`: find the interrupted run, and make sure that it is asked for the same thing."""

import shutil
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.forward import cell_mark
from rnnlm_cli.settings.group import AS_BEFORE, flag
from rnnlm_cli.settings.training import OPERATIONAL, Settings
from rnnlm_cli.storage.files import scratch_folder
from rnnlm_cli.storage.folders import all_runs, is_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import torchrun_placement
from rnnlm_cli.text.corpus.copy import Copy, has_fingerprint
from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from rnnlm_cli.text.readers import IN_MEMORY, STDIN, display_name, expand, is_pipe
from rnnlm_cli.training.saving import without_absolute_paths


def find_run(inputs: Inputs, out: Path | None, watcher: Watcher) -> Run | None:
    """That of `--out`, or else the newest with the same inputs. Unfinished ones come first."""
    if out:
        runs = [Run.open(out, "recurrent")] if is_run(out) else []
    else:
        runs = [run for run in all_runs() if _has_the_inputs(run, inputs)]
    unfinished = [run for run in runs if run.record.state != "finished"]
    if runs:
        return (unfinished or runs)[0]
    if not inputs.corpus and not inputs.init_from:
        raise InputError(f"There is no run to resume in {out or './runs'}.")
    watcher.note("There is no run to resume, so this one starts from the beginning.")
    return None


def _has_the_inputs(run: Run, inputs: Inputs) -> bool:
    """The texts of a program are in a new file each time, so they are known by their content."""
    named, own = inputs.as_record(), run.record.paths
    if run.record.kind != "recurrent" or named.get("init_from") not in (None, own.get("init_from")):
        return False
    if inputs.corpus and all(name.endswith(IN_MEMORY) for name in named["corpus"] + own["corpus"]):
        try:
            return _is_its_text(run, "train", inputs.corpus, run.settings())
        except InputError:  # it has no settings yet, or they do not suit these texts
            return False
    return named["corpus"] in ([], own["corpus"])


def restarted(
    run: Run, inputs: Inputs, settings: Settings, watcher: Watcher
) -> tuple[Inputs, Settings]:
    """Clear a run that stopped before it began to train. Returns what it was asked for."""
    watcher.note(f"{run.path} had not begun to train, so it starts from the beginning.")
    _require_same_settings(run, inputs, settings, resolved=Settings.of(**run.record.given))
    paths = run.record.paths
    if inputs.corpus:
        paths = paths | inputs.as_record()
    elif str(STDIN) in paths["corpus"]:
        raise InputError(f"{run.path} was reading standard input. Pipe the text to `-` again.")
    shutil.rmtree(run.work, ignore_errors=True)
    run.work.mkdir(exist_ok=True)
    asked = Settings.checked(run.record.given)
    return Inputs.from_record(paths), settings.choose(AS_BEFORE, **asked)


def resumed_settings(run: Run, asked: Settings) -> Settings:
    """The run's own. Only how it is carried out may change."""
    changed = {name: getattr(asked, name) for name in OPERATIONAL if name in asked.reasons}
    settings = run.settings().choose(AS_BEFORE, **changed)
    if "threads" in run.record.given:
        settings = settings.choose(AS_BEFORE, threads=settings.threads)
    # The machines may be others by now. Fewer cores then do the work of the same workers.
    placement = torchrun_placement()
    workers = max(settings.workers, placement.machines * placement.local_size)
    return settings.choose("the run's own", workers=workers).on_all_cores()


def require_same_run(run: Run, inputs: Inputs, settings: Settings) -> None:
    run.verify_all()
    resolved = run.settings()
    if run.record.state != "finished" and run.record.cell_mark != cell_mark(resolved.cell):
        raise InputError(
            f"Cannot resume {run.path}: its cell in network/cells.py has changed since it began. "
            "Undo the change, or start a new run."
        )
    _require_same_settings(run, inputs, settings, resolved)
    _require_same_text(run, inputs, resolved)


def _require_same_settings(
    run: Run, inputs: Inputs, settings: Settings, resolved: Settings
) -> None:
    """A setting may be what the run was first given, or what that resolved to."""
    first = without_absolute_paths(Settings.of(**run.record.given), inputs)
    changes = []
    for name in filter(settings.is_given, settings.values()):
        value, used = getattr(settings, name), getattr(resolved, name)
        was_given = first.is_given(name) and value == getattr(first, name)
        if name not in OPERATIONAL and value != used and not was_given:
            changes.append(f"{flag(name)} was {used}, not {value}")
    parent = run.record.paths.get("init_from")
    if inputs.init_from and inputs.as_record()["init_from"] != parent:
        changes.append(f"--init-from was {parent[0] if parent else 'not given'}")
    if changes:
        raise InputError(
            f"Cannot resume {run.path} with other settings: {'; '.join(changes)}. "
            "Leave them out, or start a new run without --resume."
        )


def _require_same_text(run: Run, inputs: Inputs, settings: Settings) -> None:
    """Whatever text is named again must be the run's. The run itself needs only its token ids."""
    if inputs.corpus:
        named = find_parts(inputs, settings.exclude)
    else:
        held_out = {"valid": inputs.valid, "test": inputs.test}
        named = {part: expand([path]) for part, path in held_out.items() if path}
    for part, files in named.items():
        if not _is_its_text(run, part, files, settings):
            what = "corpus" if part == "train" else f"--{part} text"
            raise InputError(
                f"Cannot resume {run.path}: the {what} ({display_name(files[0])}) has changed "
                f"since it began. `rnnlm train --resume --out {quoted(run.path)}` goes on with the "
                "original text."
            )


def _is_its_text(run: Run, part: str, files: list[Path], settings: Settings) -> bool:
    known = run.record.fingerprints
    if not has_fingerprint(files, settings, known.get(part, "")):
        return False
    if part != "train" or "labels" not in known or any(map(is_pipe, files)):
        return True
    with scratch_folder() as folder:
        copy = Copy(files, settings, folder / "train.all", Watcher())
        return copy.label_fingerprint() == known["labels"]
