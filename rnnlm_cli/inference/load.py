"""Whatever `--model` names, behind the model interface."""

from pathlib import Path

from rnnlm_cli.config import Given, Reading, Running
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.model import LanguageModel
from rnnlm_cli.inference.recurrent import RecurrentModel
from rnnlm_cli.machine import usable_cores
from rnnlm_cli.storage.run import Run, newest_run


def model_path(path: Path | None, watcher: Watcher, kind: str = "recurrent") -> Path:
    """`path`, or the newest run of that kind."""
    if path is None:
        path = newest_run(kind).path
        watcher.note(f"Using {path}, the newest run.")
    return path


def load_model(path: Path, given: Given) -> LanguageModel:
    running = Running.among({"threads": usable_cores()} | given)
    return RecurrentModel.load(Run.open(path, "recurrent"), running)


def text_or_held_out(
    text: list[Path] | None, reading: Reading, model: Path, watcher: Watcher
) -> tuple[list[Path], Reading]:
    """The text named, or else the run's test text, or else its validation text."""
    if text:
        return text, reading
    path = held_out(model, "test", "valid")
    watcher.note(f"Using {path}, the run's held-out text.")
    return [path], Reading()


def held_out(model: Path, *parts: str) -> Path:
    if not model.is_dir():
        raise InputError(f"{model} has no held-out text of its own. Name a text to use.")
    return Run.open(model).held_out(*parts)
