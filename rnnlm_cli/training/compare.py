"""`rnnlm compare`: a network of each cell and a trigram, with nothing else to tell them apart."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.files import scratch_folder
from rnnlm_cli.storage.folders import usual_folders
from rnnlm_cli.storage.modes import keep_as_closed_as
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system.machine import cores_each
from rnnlm_cli.system.stopwatch import Stopwatch
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.ngram_run import train_ngram
from rnnlm_cli.training.plan.comparison import NO_EXTRAS, plan_comparison
from rnnlm_cli.training.plan.facts import Budget
from rnnlm_cli.training.request import Request, as_setting
from rnnlm_cli.training.start.reading import read_text
from rnnlm_cli.training.start.speed import measure_speed, reference_machine
from rnnlm_cli.training.start.survey import survey
from rnnlm_cli.training.train import train

TRIGRAM = "trigram"
_USUAL_SECONDS = 180
_SECONDS_EACH = 6  # to pack a network, and to examine it for the report
_TRAINING_SHARE = 0.85  # of the time that is left. Validation takes the rest
_LEAST_TRAINING_SHARE = 0.25
_OWN_REASONS = {
    "cell": "one of those that are compared",
    "hidden": "so that every cell has about as many parameters",
    "lr": "it suits this cell and this width",
    "embedding_pace": "all other weights build on the embedding, so it changes more slowly",
    "spelling_pace": "a rare word learns from words that are spelt like it",
    "lookup_rows": "tables would hide what the cell can do",
}


def compare(request: Request, cells: Sequence[str], watcher: Watcher) -> list[Path]:
    """Returns the runs, which are in one folder: the networks, and then the trigram."""
    folder = _unused_folder(request)
    settings_by_cell = _planned(request, cells, watcher)
    shared = {name: value for name, value in request.given.items() if name != "time"}
    validation = None  # the first run's, so that all loss curves are on the same tokens
    for cell, settings in settings_by_cell.items():
        chosen = {name for name in settings if settings[name] != request.flags.get(name)}
        planned = dataclasses.replace(
            request,
            given=shared | settings,
            from_config=request.from_config | chosen,
            reasons=dict.fromkeys(chosen, "the same for every cell") | _OWN_REASONS,
            validation=validation,
            out=folder / cell,
        )
        watcher.stopwatch = Stopwatch()  # each run reports its own time
        train(planned, watcher)
        validation = Run.open(folder / cell).record.validation

    reading = {name: shared[name] for name in (*Reading.names(), "label", "mask") if name in shared}
    given = reading | {"tokenizer": as_setting(folder / cells[0])}
    counting = dataclasses.replace(request, given=given, out=folder / TRIGRAM)
    watcher.stopwatch = Stopwatch()
    train_ngram(counting, 3, None, watcher)
    keep_as_closed_as([folder / TRIGRAM], folder)  # for the report
    return [folder / name for name in (*cells, TRIGRAM)]


def _planned(request: Request, cells: Sequence[str], watcher: Watcher) -> dict[str, Given]:
    request = dataclasses.replace(request, given=request.given | NO_EXTRAS).with_sources(watcher)
    assert request.sources
    if any(file == STDIN or not file.is_file() for file in request.sources.files):
        raise InputError("compare reads the text once for each model. Save it in a file first.")
    time = request.given.get("time")
    untimed = {name: value for name, value in request.given.items() if name != "time"}
    with scratch_folder() as work:
        began = watcher.clock()
        reading = dataclasses.replace(request, given=untimed)
        text = read_text(reading, None, work, Watcher(), limits_size=True)
        facts, _ = survey(text.prepared.corpus, text.plan, False)
        reading_seconds = watcher.clock() - began

    plan = text.plan
    seconds = parse_seconds(time) if time else _USUAL_SECONDS
    left = seconds - len(cells) * _SECONDS_EACH
    machine, speed = reference_machine(plan.settings), 1.0
    if time:
        threads = request.given.get("threads", cores_each(1))
        machine, speed = measure_speed(dataclasses.replace(plan.settings, threads=threads), seconds)
        left -= watcher.clock() + (len(cells) + 1) * reading_seconds
    training_seconds = max(_TRAINING_SHARE * left, _LEAST_TRAINING_SHARE * seconds)
    budget = Budget(machine=machine, seconds=training_seconds * speed, workers=plan.get("workers"))
    return plan_comparison(plan, cells, facts, budget, is_timed=bool(time))


def _unused_folder(request: Request) -> Path:
    usual = usual_folders(request.corpus[0], "-cells")
    folder = request.out or next(path for path in usual if not path.exists())
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")
    return folder
