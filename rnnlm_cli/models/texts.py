"""The texts that a loaded model is scored on or fitted on: those named, or its held-out ones."""

from collections.abc import Sequence
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    ENCODING_FLAGS,
    SELECTING_FLAGS,
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.readers import STDIN, chosen_files, expand
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded


def text_to_fit(model: LanguageModel, run: Path, given: Given, tokens: int) -> tuple[Path, Encoded]:
    """The text that `--fit-on` names, or else the run's validation text, and its opening."""
    if not given.get("fit_on"):
        path = Run.open(run).held_out("valid")
        return path, opening(model, [path], Reading(), tokens, own_labels=True)
    path = Path(given["fit_on"])
    if path == STDIN:
        raise InputError("--fit-on needs a file or a folder, and cannot read standard input.")
    reading = Reading.among(given)
    files = chosen_files([path], reading, Watcher().note)
    return path, opening(model, files, reading, tokens)


def warn_if_fitted_on(scored: Sequence[Path], fitted_on: Path | None) -> None:
    if fitted_on and {f.resolve() for f in scored} & {f.resolve() for f in expand([fitted_on])}:
        warn(
            f"{fitted_on} is both fitted on and scored, so the result may look a little too good. "
            "To avoid that, give another text to --fit-on."
        )


def text_or_held_out(
    text: list[Path] | None, given: Given, model: Path, watcher: Watcher
) -> tuple[list[Path], Reading]:
    """The text named, or else the run's test text, or else its validation text."""
    if text:
        if model.is_dir():
            _recall_reading(Run.open(model, "recurrent", "ngram"), given, watcher)
        reading = Reading.among(given)
        return chosen_files(text, reading, watcher.note), reading
    if model.is_file():
        raise InputError(f"{model} has no held-out text of its own. Name a text to use.")
    path = Run.open(model, "recurrent", "ngram").held_out("test", "valid")
    watcher.note(f"Using {path}, the run's held-out text.")
    if "fit_on" not in given:
        warn_of_idle_flags(given, SELECTING_FLAGS, "a run's held-out text is read as it is")
        if not Path(given.get("mix", model)).is_file():
            warn_of_idle_flags(given, ENCODING_FLAGS, "no text file of yours is read")
    return [path], Reading()


def _recall_reading(run: Run, given: Given, watcher: Watcher) -> None:
    used = {n: getattr(run.settings(), n) for n in ("field", "extract") if n not in given}
    flags = " ".join(f"--{name} {quoted(value)}" for name, value in used.items() if value)
    if flags:
        watcher.note(f"{run.path} was trained with {flags}. Add that for a file of the same kind.")


def opening(
    model: LanguageModel,
    paths: Sequence[Path],
    reading: Reading,
    tokens: int,
    own_labels: bool = False,
) -> Encoded:
    """About the first `tokens` tokens of a text, for tuning or probing."""
    label = model.label_field(always=own_labels)
    text = model.tokenizer.encode(
        next(read_texts(paths, reading, model.sequence, 8 * tokens, label=label))
    )
    lengths = text.lengths[text.lengths.cumsum() - text.lengths < tokens]
    lengths[-1] -= max(0, lengths.sum() - tokens)
    starts = None if text.starts is None else text.starts[: len(lengths)]
    return Encoded(text.ids[:tokens], lengths, text.oov[:tokens], starts)
