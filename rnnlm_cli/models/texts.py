"""The texts that a loaded model is scored on or fitted on: those named, or its held-out ones."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Reading, Settings
from rnnlm_cli.storage.folders import is_run
from rnnlm_cli.storage.model_file import ModelFile, is_model_file
from rnnlm_cli.storage.record import PACKED_FILE
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.seen import NONE, Seen, TrainedShare, is_training_figure
from rnnlm_cli.text.corpus.sources import Inputs, find_parts
from rnnlm_cli.text.items import RecalledReading
from rnnlm_cli.text.readers import STDIN, chosen_files
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded


def _validation_text(run: Path) -> Path:
    remedy = "Name a text to fit on with --fit-on."
    if run.is_file():
        raise InputError(f"{run} has no held-out text of its own. {remedy}")
    return Run.open(run).held_out("valid", remedy=remedy)


def text_to_fit(model: LanguageModel, run: Path, using: Using, tokens: int) -> tuple[Path, Encoded]:
    """The text that `--fit-on` names, or else the run's validation text, and its opening."""
    if not using.fit_on:
        path = _validation_text(run)
        return path, opening(model, [path], Reading(), tokens, own_labels=True)
    return Path(using.fit_on), opening(model, *files_to_fit(run, using), tokens)


def files_to_fit(run: Path, using: Using) -> tuple[list[Path], Reading]:
    """Those of `--fit-on`, and how to read them."""
    return files_of_flag("--fit-on", Path(using.fit_on), run, using, Watcher().note)


def files_of_flag(
    flag: str, path: Path, run: Path, using: Using, note: Callable[[str], None]
) -> tuple[list[Path], Reading]:
    if path == STDIN:
        raise InputError(f"{flag} needs a file or a folder, and cannot read standard input.")
    reading = reading_for(run, using)
    return chosen_files([path], reading, note), reading


def _seen_by(model: Path) -> list[Seen]:
    """A file alone has no record of its text, nor has a run that has gone since it was loaded."""
    try:
        return Run.open(model.parent if model.name == PACKED_FILE else model).seen()
    except InputError:
        return [Seen(NONE)]


def trained_share_of(model: LanguageModel) -> TrainedShare:
    """A counter for a text that the model, its parents or a model mixed with it may have seen."""
    return TrainedShare([seen for path in model.paths for seen in _seen_by(path)], model.mode)


def why_not_to_fit(model: LanguageModel, run: Path) -> str:
    """On the validation text of `run`, which is the first part of the model. Empty if it may be."""
    blocks = model.read_texts([_validation_text(run)], Reading(), own_labels=True)
    counter = trained_share_of(model)
    next(counter.watch(blocks))
    if is_training_figure(counter.share):
        return f"the mixture was trained on the validation text of {run}"
    others_have_records = all(len(s.hashes) for path in model.paths[1:] for s in _seen_by(path))
    if not (others_have_records and Run.open(run).is_held_out):
        return (
            "a part of the mixture has no record of its training text, and so may have learnt "
            f"the validation text of {run}"
        )
    return ""


def reading_for(model: Path, reading: Reading) -> Reading:
    """The flags that are given, and where they fit a file, those that the run was trained with."""
    if is_run(model):
        settings = Run.open(model, "recurrent", "ngram").settings()
    elif is_model_file(model):
        settings = ModelFile(model).description.settings
    else:
        return reading
    field = settings.field if reading.is_open("field") else ""
    extract = settings.extract if reading.is_open("extract") else ""
    return RecalledReading(**reading.values(Reading), usual_field=field, usual_extract=extract)


def corpus_files(run: Run) -> list[Path]:
    """If they are as they were. The InputError says what has become of the corpus."""
    inputs, settings = Inputs.from_record(run.record.paths), run.settings()
    if STDIN in inputs.corpus:
        raise InputError("was standard input")
    if not all(path.exists() for path in inputs.corpus):
        raise InputError("is no longer there")
    valid, test = (path if path and path.exists() else None for path in (inputs.valid, inputs.test))
    files = files_of_same_text(Inputs(inputs.corpus, valid, test), settings, run)
    if not files:
        raise InputError("has changed")
    return files


def files_of_same_text(inputs: Inputs, settings: Settings, run: Run) -> list[Path]:
    """Those of the corpus, if they hold the run's own text. A pipe can be read only once."""
    if all(path.is_file() or path.is_dir() for path in inputs.corpus):
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            files = find_parts(inputs, settings.exclude)["train"]
            if has_fingerprint(files, settings, run.record.fingerprints.get("train", "")):
                return files
    return []


def reread_corpus(run: Run) -> Iterator[list[str]]:
    """Blocks of its sequences."""
    settings = run.settings()
    return read_texts(corpus_files(run), settings, settings.mode)


def text_or_held_out(
    text: list[Path] | None, using: Using, model: Path, watcher: Watcher
) -> tuple[list[Path], Reading]:
    """The text named, or else the run's test text, or else its validation text."""
    if text:
        reading = reading_for(model, using)
        return chosen_files(text, reading, watcher.note), reading
    if model.is_file():
        if is_model_file(model):
            ModelFile(model)  # if it is damaged, that is the first thing to say
        raise InputError(f"{model} has no held-out text of its own. Name a text to use.")
    run = Run.open(model, "recurrent", "ngram")
    path = run.held_out("test", "valid")
    is_held_out = run.is_held_out and not using.mix  # the other model may know it
    watcher.note(f"Using {path}, the run's {'held-out' if is_held_out else 'own'} text.")
    return [path], Reading()


def opening(
    model: LanguageModel,
    paths: Sequence[Path],
    reading: Reading,
    tokens: int,
    own_labels: bool = False,
) -> Encoded:
    """About the first `tokens` tokens of a text, for tuning or probing."""
    block = next(model.read_texts(paths, reading, 8 * tokens, own_labels=own_labels))
    return first_tokens(model.tokenizer.encode(block), tokens)


def first_tokens(text: Encoded, tokens: int) -> Encoded:
    lengths = text.lengths[text.lengths.cumsum() - text.lengths < tokens]
    lengths[-1] -= max(0, lengths.sum() - tokens)
    starts = None if text.starts is None else text.starts[: len(lengths)]
    return Encoded(text.ids[:tokens], lengths, text.oov[:tokens], starts)


def files_for_percentile(run: Path, using: Using) -> tuple[list[Path], Reading]:
    return files_to_fit(run, using) if using.fit_on else ([_validation_text(run)], Reading())
