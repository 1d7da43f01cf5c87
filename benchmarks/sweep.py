"""Fit the constants of the automatic plan: change one, train on several texts, and compare.

A trial is the name of a constant, which is then tried lower and higher, or a list of constants and
settings, such as `dropout=0.2,layers=2`. Each cell of the result is the change in the packed
model's validation loss. Time is counted by the plan's cost model, so no result depends on the
machine or its load, and the runs can share the cores.
"""

import argparse
import dataclasses
import json
import math
import multiprocessing
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.corpora import READINGS, split_corpus
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.model_file import file_bytes
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.system import keep_freed_memory, usable_cores
from rnnlm_cli.training.corpus import prepare
from rnnlm_cli.training.plan.automatic import FITTED, likely_passes, make_plan
from rnnlm_cli.training.plan.cost import plan_limit
from rnnlm_cli.training.plan.facts import Budget
from rnnlm_cli.training.planning import Start, describe, survey, with_counted_weights, with_workers
from rnnlm_cli.training.team.processes import Helpers

# A text, and the seconds of training on the reference machine.
FITTED_ON = "ptb:15 novels:30 shakespeare:30 kingdoms:30 botchan:20 names:20 molecules:20"
LEFT_OUT = "poems:30 calls:20"  # never choose a constant by these
_CONSTANTS = [field.name for field in dataclasses.fields(FITTED)]
_FACTOR = 1.5
_VALID_TOKENS = 100_000

Trial = dict[str, Any]


class Text:
    """A corpus that is ready to be planned for."""

    def __init__(self, name: str, corpora: Path, folder: Path) -> None:
        source, settings = READINGS.get(name, (name, {}))
        work = Path(tempfile.mkdtemp(dir=folder))
        training, valid = split_corpus(source, corpora, work)
        given = Settings.of(**settings, threads=1, precision="fp32", device="cpu")
        files = {"train": [training], "valid": [valid]}
        with new_run(work / "run", [training], "recurrent") as run:
            self.corpus, self.settings = prepare(run, files, given, None, Watcher())
        self.facts, self.ngrams = survey(self.corpus, self.settings, Start())

    def plan(self, seconds: float, trial: Trial) -> Settings:
        trial = dict(trial)
        cores = trial.pop("workers", 2)  # one process does the work of all, with the same result
        given = {name: value for name, value in trial.items() if name not in _CONSTANTS}
        constants = dataclasses.replace(FITTED, **{n: trial[n] for n in trial.keys() - given})
        settings = plan_limit(self.settings, seconds).without(*given)
        settings = settings.choose("tried", **Settings.checked(given))
        settings = with_workers(settings, self.corpus, cores)
        other_bytes = len(file_bytes(describe(self.corpus, settings), b""))
        budget = Budget(seconds=seconds, other_bytes=other_bytes)
        settings = make_plan(settings, self.facts, budget, constants)
        epochs = round(likely_passes(settings, self.facts, budget), 3)
        return dataclasses.replace(settings, epochs=epochs)


class Experiment(NamedTuple):
    text: str
    seconds: float
    settings: Settings

    @property
    def key(self) -> str:
        return f"{self.text} {self.settings}"


_TEXTS: dict[str, Text] = {}  # the processes that train inherit them


def _loss_nats(experiment: Experiment) -> float:
    from rnnlm_cli.training.fit.checkpoint import Keeper
    from rnnlm_cli.training.fitting import fit_and_pack

    text, settings = _TEXTS[experiment.text], experiment.settings
    start = Start(validation=Validation(1, 500, min(_VALID_TOKENS, text.corpus.valid.tokens)))
    start = with_counted_weights(start, text.corpus, settings, text.ngrams)
    with Helpers() as helpers:
        _, summary = fit_and_pack(text.corpus, settings, start, Keeper(), Watcher(), helpers)
    return math.log(summary.valid_perplexity or math.nan)


def _run_all(experiments: list[Experiment], memory: Path) -> dict[str, float]:
    """The loss for each key. Trials that lead to the same settings are trained only once."""
    losses = json.loads(memory.read_text()) if memory.exists() else {}
    new = list({each.key: each for each in experiments if each.key not in losses}.values())
    new.sort(key=lambda each: -each.seconds)
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        for experiment, loss in zip(new, pool.imap(_loss_nats, new), strict=True):
            losses[experiment.key] = loss
            memory.write_text(json.dumps(losses))
    return losses


def _trials(word: str) -> list[Trial]:
    if word in _CONSTANTS:
        value = getattr(FITTED, word)
        return [{word: float(f"{value * factor:.3g}")} for factor in (1 / _FACTOR, _FACTOR)]
    pairs = (pair.split("=") for pair in word.split(","))
    return [{name: text if text[-1].isalpha() else json.loads(text) for name, text in pairs}]


def _print_table(
    cases: list[str], trials: list[Trial], rows: list[list[Experiment]], losses: dict[str, float]
) -> None:
    usual = [losses[each.key] for each in rows[0]]
    print("", *cases, "mean", sep=" | ")
    shapes = [(each.settings.hidden, each.settings.epochs) for each in rows[0]]
    print("width, epochs", *(f"{width}, {passes:.2g}" for width, passes in shapes), sep=" | ")
    print("nats a token", *(f"{loss:.4f}" for loss in usual), sep=" | ")
    for trial, row in zip(trials[1:], rows[1:], strict=True):
        changes = [losses[each.key] / loss - 1 for each, loss in zip(row, usual, strict=True)]
        cells = [f"{change:+.2%}" for change in [*changes, statistics.mean(changes)]]
        print(",".join(f"{name}={value}" for name, value in trial.items()), *cells, sep=" | ")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("trials", nargs="*", default=_CONSTANTS, help="by default, each constant")
    parser.add_argument("--corpora", type=Path, required=True, help="see corpora.py")
    parser.add_argument("--cases", default=FITTED_ON, help=f"to check a fit, use '{LEFT_OUT}'")
    parser.add_argument("--memory", type=Path, help="keeps results; delete it if the code changes")
    options = parser.parse_args(arguments)
    trials = [{}, *(trial for word in options.trials for trial in _trials(word))]
    pairs = [case.split(":") for case in options.cases.split()]
    cases = [(name, float(seconds)) for name, seconds in pairs]
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for name in {name for name, _ in cases}:
            _TEXTS[name] = Text(name, options.corpora, Path(folder))
        rows = [
            [
                Experiment(name, seconds, _TEXTS[name].plan(seconds, trial))
                for name, seconds in cases
            ]
            for trial in trials
        ]
        memory = options.memory or Path(folder, "losses.json")
        losses = _run_all([each for row in rows for each in row], memory)
    _print_table(options.cases.split(), trials, rows, losses)


if __name__ == "__main__":
    main()
