"""`rnnlm compare`: a network of each cell and a trigram, with nothing else to tell them apart."""

from collections.abc import Sequence
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Stopwatch, Watcher
from rnnlm_cli.network.runtime import choose_device
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.settings.training import Conditioning, Masking, Reading, Settings
from rnnlm_cli.storage.files import keep_as_closed_as
from rnnlm_cli.storage.folders import scratch_run, usual_folders
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.corpus import prepare
from rnnlm_cli.training.ngram_run import train_ngram
from rnnlm_cli.training.plan.comparison import plan_comparison
from rnnlm_cli.training.plan.cost import plan_limit
from rnnlm_cli.training.plan.facts import Budget, reference_machine
from rnnlm_cli.training.planning import Start, survey, with_workers
from rnnlm_cli.training.saving import as_setting
from rnnlm_cli.training.speed import measure_speed
from rnnlm_cli.training.train import train

TRIGRAM = "trigram"
_USUAL_SECONDS = 180
_SECONDS_EACH = 6  # to pack a network, and to examine it for the report
_TRAINING_SHARE = 0.85  # of the time that is left. Validation takes the rest
_LEAST_TRAINING_SHARE = 0.25


def compare(
    inputs: Inputs, settings: Settings, cells: Sequence[str], out: Path | None, watcher: Watcher
) -> list[Path]:
    """Returns the runs, which are in one folder: the networks, and then the trigram."""
    folder = out or next(p for p in usual_folders(inputs.corpus[0], "-cells") if not p.exists())
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")
    if settings.lookup_rows or settings.with_ngram:
        raise InputError(
            "The config asks for lookup tables or an n-gram part, which would hide the "
            "differences between the cells. Take lookup_rows and with_ngram out of it."
        )
    settings = settings.choose("tables would hide what the cell can do", lookup_rows=0)

    validation = None  # the first run's, so that all loss curves are on the same tokens
    for planned in _planned(inputs, settings, cells, watcher):
        watcher.stopwatch = Stopwatch()  # each run reports its own time
        train(inputs, planned, folder / planned.cell, watcher, validation=validation)
        validation = Run.open(folder / planned.cell).record.validation

    reading = settings.values(Reading, Masking, Conditioning)
    counting = Settings(**reading).choose(
        "as for the networks", tokenizer=as_setting(folder / cells[0])
    )
    watcher.stopwatch = Stopwatch()
    train_ngram(inputs, counting, 3, folder / TRIGRAM, None, watcher)
    keep_as_closed_as([folder / TRIGRAM], folder)  # for the report
    return [folder / name for name in (*cells, TRIGRAM)]


def _planned(
    inputs: Inputs, asked: Settings, cells: Sequence[str], watcher: Watcher
) -> list[Settings]:
    files = find_parts(inputs, asked.exclude, watcher.note)
    if any(file == STDIN or not file.is_file() for some in files.values() for file in some):
        raise InputError("compare reads the text once for each model. Save it in a file first.")
    with scratch_run() as run:
        began = watcher.clock()
        settings = plan_limit(asked.without("time"), 0)
        corpus, settings = prepare(run, files, settings, None, Watcher())
        facts, _ = survey(corpus, settings, Start())
        reading_seconds = watcher.clock() - began

    seconds = parse_seconds(asked.time) if asked.time else _USUAL_SECONDS
    left = seconds - len(cells) * _SECONDS_EACH
    machine, speed = reference_machine(choose_device(settings.device).type), 1.0
    settings = settings.on_all_cores()
    settings = with_workers(settings, corpus, 1 if machine.is_gpu else settings.threads)
    if asked.time:
        machine, speed = measure_speed(settings, seconds, settings.threads)
        left -= watcher.clock() + (len(cells) + 1) * reading_seconds
    training_seconds = max(_TRAINING_SHARE * left, _LEAST_TRAINING_SHARE * seconds)
    budget = Budget(machine=machine, seconds=training_seconds * speed)
    return plan_comparison(settings, cells, facts, budget, is_timed=bool(asked.time))
