"""Whatever `--model` and `--mix` name, behind the model interface."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rnnlm_cli.config import Given, Mixing, Reading, Running
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.machine import usable_cores
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import TUNING_TOKENS, Mixture
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.ngram.arpa import read_arpa
from rnnlm_cli.storage.run import Run, newest_run
from rnnlm_cli.text.readers import expand
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded


def model_path(path: Path | None, watcher: Watcher, kind: str = "recurrent") -> Path:
    """`path`, or the newest run of that kind."""
    if path is None:
        path = newest_run(kind, watcher.warn).path
        watcher.note(f"Using {path}, the newest run.")
    return path


def load_model(path: Path, given: Given) -> LanguageModel:
    if path.is_file():
        return NgramModel(*read_arpa(path, Reading.among(given)), "line")
    run = Run.open(path, "recurrent", "ngram")
    return NgramModel.load(run) if run.record.kind == "ngram" else load_recurrent(path, given)


def how_to_run(given: Given) -> Running:
    """On all usable cores, unless told otherwise."""
    return Running.among({"threads": usable_cores()} | given)


def load_recurrent(path: Path, given: Given) -> RecurrentModel:
    return RecurrentModel.load(Run.open(path, "recurrent"), how_to_run(given))


def load_mixed(path: Path, given: Given, watcher: Watcher) -> LanguageModel:
    """The model at `path`, mixed with that of `--mix` if it is given."""
    mixing, first = Mixing.among(given), load_model(path, given)
    if not mixing.mix:
        if "mix_weight" in given:
            raise InputError("--mix-weight needs --mix, to name the second model.")
        return first
    other = Path(mixing.mix)
    second = load_model(other, given)
    try:
        mixture = Mixture(first, second)
    except InputError as error:
        run = shlex.quote(str(path)) if path.is_dir() else "RUN"
        raise InputError(
            f"Cannot mix {path} with {other}. {error} Make a matching model with "
            f"`rnnlm ngram CORPUS --tokenizer {run}`."
        ) from error
    if path.is_dir() and other.is_dir() and _split_differently(Run.open(path), Run.open(other)):
        watcher.warn(
            f"{path} and {other} split one corpus differently, so each was trained on the other's "
            "held-out text, and figures on that text will look far too good. Make the second "
            f"again with `rnnlm ngram CORPUS --tokenizer {shlex.quote(str(path))}`."
        )
    if mixing.mix_weight != "auto":
        mixture.mix_weight = float(mixing.mix_weight)
    elif not (path.is_dir() or other.is_dir()):
        raise InputError("ARPA files have no validation text to fit on. Give --mix-weight.")
    else:
        mixture.fit_weight(
            validation_text(mixture, path if path.is_dir() else other, TUNING_TOKENS)
        )
        watcher.note(f"{other} gets weight {mixture.mix_weight:.3f}, fitted on validation text.")
    return mixture


def _split_differently(*runs: Run) -> bool:
    first, second = (run.record.fingerprints for run in runs)
    if first.get("train") != second.get("train") or ("valid" in first and "valid" in second):
        return False
    return len({tuple(run.held_out("valid").read_bytes().split()) for run in runs}) > 1


def validation_text(model: LanguageModel, run: Path, tokens: int) -> Encoded:
    return opening(model, [Run.open(run).held_out("valid")], Reading(), tokens)


def text_or_held_out(
    text: list[Path] | None, given: Given, model: Path, watcher: Watcher
) -> tuple[list[Path], Reading]:
    """The text named, or else the run's test text, or else its validation text."""
    if text:
        return expand(text), Reading.among(given)
    if model.is_file():
        raise InputError(f"{model} has no held-out text of its own. Name a text to use.")
    path = Run.open(model, "recurrent", "ngram").held_out("test", "valid")
    watcher.note(f"Using {path}, the run's held-out text.")
    return [path], Reading()


def opening(model: LanguageModel, paths: Sequence[Path], reading: Reading, tokens: int) -> Encoded:
    """About the first `tokens` tokens of a text, for tuning or probing."""
    text = model.tokenizer.encode(next(read_texts(paths, reading, model.sequence, 8 * tokens)))
    lengths = text.lengths[text.lengths.cumsum() - text.lengths < tokens]
    lengths[-1] -= max(0, lengths.sum() - tokens)
    return Encoded(text.ids[:tokens], lengths, text.oov[:tokens])
