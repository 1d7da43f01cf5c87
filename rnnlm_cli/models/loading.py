"""Whatever `--model` and `--mix` name, behind the model interface."""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import TUNING_TOKENS, Mixture
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import files_of_flag, opening, text_to_fit, why_not_to_fit
from rnnlm_cli.network.forward import cell_mark
from rnnlm_cli.network.packing import PackedWeights, read_weights, unpacked_bytes
from rnnlm_cli.network.weights import weight_shapes
from rnnlm_cli.ngram.arpa import read_arpa
from rnnlm_cli.ngram.table import Table, read_table
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Reading, Running, Settings, Shape
from rnnlm_cli.storage import older
from rnnlm_cli.storage.files import read_arrays
from rnnlm_cli.storage.folders import newest_run
from rnnlm_cli.storage.model_file import Description, ModelFile, is_model_file
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.sequences import read_texts

_ENTRY_BYTES = 16  # of an n-gram in memory: its key, its probability and its back-off


def is_arpa(path: Path) -> bool:
    """Any other file that is given as a model is read as one."""
    return path.is_file() and not is_model_file(path)


class SavedModel:
    """A finished recurrent run has both a `run` and a `file`. Anything else has one of them."""

    def __init__(self, path: Path, *kinds: str) -> None:
        """`kinds` are those that a run may have."""
        self.path = path
        self.run = None if is_model_file(path) else Run.open(path, *kinds)

    @cached_property
    def file(self) -> ModelFile | None:
        if not self.run:
            return ModelFile(self.path)
        return ModelFile(self.run.require_model()) if self.run.is_packed else None

    @cached_property
    def description(self) -> Description:
        """With all settings of a run. The shape is that of the weights as they are now."""
        if not self.run:
            assert self.file
            return self.file.description
        settings, record = self.run.settings(), self.run.record
        if self.file:
            settings = dataclasses.replace(settings, **self.file.description.settings.values(Shape))
            return dataclasses.replace(self.file.description, settings=settings)
        tokenizer = self.run.tokenizer()
        return Description(
            settings=settings,
            tokenizer=tokenizer,
            has_own_tokens=older.has_own_tokens(record, tokenizer),
            ngram_weight=record.ngram_weight,
            cell_mark=record.cell_mark,
        )

    @property
    def settings(self) -> Settings:
        return self.description.settings

    @property
    def size_bytes(self) -> int:
        return self.run.saved_bytes if self.run else self.path.stat().st_size

    @property
    def parts(self) -> list[str]:
        if self.run and self.run.record.kind == "ngram":
            return ["ngram"]
        has_ngram = self.run.record.order if self.run else self.description.ngram_entries
        return ["recurrent", "ngram"] if has_ngram else ["recurrent"]

    def packed_weights(self) -> PackedWeights:
        assert self.file
        shape, vocab_size = self.settings, len(self.description.tokenizer)
        with self.file.reading():
            self.file.require_room(unpacked_bytes(shape, vocab_size))
            return read_weights(self.file.weights, shape, vocab_size)

    def network(self, running: Running) -> RecurrentModel:
        settings, tokenizer = self.settings, self.description.tokenizer
        if self.description.cell_mark != cell_mark(settings.cell):
            warn(
                f"The cell {settings.cell} in network/cells.py has changed since {self.path} was "
                "trained, so its weights no longer suit it. Undo the change, or train again."
            )
        if self.file:
            weights = self.packed_weights().arrays(settings, len(tokenizer))
            with self.file.reading():
                model = RecurrentModel(settings, tokenizer, weights, running)
            model.file = self.file
            return model
        assert self.run
        weights, _ = read_arrays(self.run.require_model())
        shapes = {name: array.shape for name, array in weights.items()}
        if shapes != weight_shapes(settings, len(tokenizer)):
            raise InputError(
                f"{self.run.model_path} does not fit the config.toml and tokenizer.json beside it. "
                "Restore the run's own files, or train again."
            )
        return RecurrentModel(settings, tokenizer, weights, running)

    def ngram(self) -> NgramModel:
        table, tokenizer = self._table(), self.description.tokenizer
        return NgramModel(table, tokenizer, self.settings.sequence, from_run=True)

    def _table(self) -> Table:
        if self.file:
            entries = self.description.ngram_entries
            with self.file.reading():
                self.file.require_room(_ENTRY_BYTES * sum(entries))
                return read_table(self.file.ngram, entries)
        run = self.run
        assert run
        path = run.require_model() if self.parts == ["ngram"] else run.verified(run.ngram_path)
        arrays, _ = read_arrays(path)
        if len(arrays.get("1.keys", ())) != len(self.description.tokenizer) + 1:
            raise InputError(f"{path} is not this run's model. Restore it from a copy.")
        return Table.from_arrays(arrays)


def model_path(path: Path | None, watcher: Watcher, *kinds: str, besides: str = "") -> Path:
    """`path`, or the newest run of one of those kinds."""
    if not path:
        path = newest_run(kinds, Path(besides) if besides else None).path
        watcher.note(f"Using {path}, the newest run.")
    return path


def language_model_path(
    path: Path | None, using: Using, watcher: Watcher, needs_network: bool = False
) -> Path:
    """`path`, or the newest language model that the flags can be used with."""
    kinds = ["recurrent"]
    if not (needs_network or using.label or using.part == "recurrent"):
        kinds.append("ngram")
    return model_path(path, watcher, *kinds, besides=using.mix)


def load_model(path: Path, using: Using) -> LanguageModel:
    """A run trained `--with-ngram` is the mixture of its two parts, unless `--part` names one."""
    model = _load(path, using)
    model.paths = (path.absolute(),)
    return model if using.is_open("label") else model.with_label(using.label, str(path))


def _load(path: Path, using: Using) -> LanguageModel:
    if is_arpa(path):
        _require_part(path, ["ngram"], using)
        return NgramModel(*read_arpa(path, using), "line")
    saved = SavedModel(path, "recurrent", "ngram")
    _require_part(path, saved.parts, using)
    if saved.parts == ["ngram"]:
        return saved.ngram()
    if using.part == "ngram":
        if using.label:
            raise InputError("The n-gram part knows no labels. Leave out --label or --part ngram.")
        return saved.ngram()
    network = saved.network(using.on_all_cores())
    if using.part or len(saved.parts) == 1:
        return network
    return Mixture(network, saved.ngram(), saved.description.ngram_weight)


def _require_part(path: Path, parts: list[str], using: Using) -> None:
    if using.part and using.part not in parts:
        raise InputError(f"{path} has no {using.part} part. Leave out --part.")
    warn_of_idle_flags(using.flags(), parts=len(parts))


def load_recurrent(saved: SavedModel, using: Using, watcher: Watcher) -> RecurrentModel:
    """For work that only a network can do."""
    _require_part(saved.path, saved.parts, using)
    if using.part == "ngram":
        raise InputError("This command works only on the recurrent part. Leave out --part ngram.")
    if "ngram" in saved.parts:
        watcher.note(f"Using only the recurrent part of {saved.path}, without its n-gram model.")
    model = saved.network(using.on_all_cores())
    return model if using.is_open("label") else model.with_label(using.label, str(saved.path))


def load_mixed(
    path: Path, using: Using, watcher: Watcher, adapts: bool = False, cache: bool = False
) -> LanguageModel:
    """`adapts` says that the caller has a use of its own for `--fit-on`."""
    model = load_model(path, using)
    if using.mix:
        model = _mixed(model, path, using)
        _weigh(model, path, using.mix, using, watcher)
    elif isinstance(model, Mixture) and (using.fit_on or using.is_given("mix_weight")):
        _weigh(model, path, "The n-gram part", using, watcher)
    elif isinstance(model, Mixture):
        recall_fitted_text(model, SavedModel(path))
    elif using.is_given("mix_weight"):
        has_two_parts = not is_arpa(path) and len(SavedModel(path).parts) == 2
        remedy = "Leave out --part." if has_two_parts else "Name the second with --mix."
        raise InputError(f"--mix-weight needs two models. {remedy}")
    fits = adapts or bool(model.fitted_on)
    warn_of_idle_flags(using.flags(), is_ngram=bool(model.order), fits=fits)
    if not (cache or using.remember):
        return model
    from rnnlm_cli.models.recall.model import RememberingModel  # plain commands start sooner

    recalling = RememberingModel(model)
    if not using.remember:
        return recalling
    return recalling.remembering(remembered_texts(path, model, using, watcher))


def remembered_texts(
    path: Path, model: LanguageModel, using: Using, watcher: Watcher
) -> Iterator[list[str]]:
    """Blocks of the sequences that `--remember` names."""
    for name in using.remember:
        files, reading = files_of_flag("--remember", Path(name), path, using, watcher.note)
        yield from read_texts(files, reading, model.mode, note=watcher.note)
        watcher.note(f"The model recalls {name}.")


def load_to_generate(
    path: Path, using: Using, watcher: Watcher, uses_threads: bool = False, cache: bool = False
) -> LanguageModel:
    """For commands that step in numpy. Only fitting a mixture needs torch."""
    if not using.fit_on and (not using.mix or using.is_given("mix_weight")):
        warn_of_idle_flags(using.flags(), uses_torch=False, uses_threads=uses_threads)
        using = using.without("threads", "device")
    return load_mixed(path, using, watcher, cache=cache)


def recall_fitted_text(mixture: Mixture, saved: SavedModel) -> None:
    """A run's own weight was fitted on its validation text, which must not be scored with it."""
    run = saved.run
    if run and run.record.summary and run.is_held_out and run.held_out_path("valid").exists():
        mixture.fitted_on = run.held_out_path("valid")
        files = [mixture.fitted_on.absolute()]
        mixture.read_fitted_text = functools.partial(
            opening, mixture.first, files, Reading(), TUNING_TOKENS, own_labels=True
        )


def _mixed(first: LanguageModel, path: Path, using: Using) -> Mixture:
    other = Path(using.mix)
    second = load_model(other, using.without("label", "part"))
    if second.labels and not first.labels:
        raise InputError(f"Only {other} has labels. Give that one to --model, and {path} to --mix.")
    try:
        return Mixture(first, second)
    except InputError as error:
        remedy = f"Make a matching one with `rnnlm ngram CORPUS --tokenizer {quoted(path)}`."
        if is_arpa(other):
            remedy += " Give its run folder to --mix, and not an ARPA file."
        raise InputError(
            f"Cannot mix {path} with {other}. {error} "
            + ("Make both from the same tokens and sequences." if is_arpa(path) else remedy)
        ) from error


def _weigh(mixture: Mixture, run: Path, second: str, using: Using, watcher: Watcher) -> None:
    if using.is_given("mix_weight"):
        mixture.mix_weight = float(using.mix_weight)
        return
    if run.is_file() and not using.fit_on:
        raise InputError(f"{run} has no validation text. Give --fit-on or --mix-weight.")
    problem = "" if using.fit_on else why_not_to_fit(mixture, run)
    if problem:  # fitting would give all the weight to whichever model has memorised the text
        watcher.note(
            f"{second} gets weight {mixture.mix_weight:.3f}, which is not fitted, because "
            f"{problem}. Give --fit-on a text that is new to both, or make a matching model with "
            f"`rnnlm ngram CORPUS --tokenizer {quoted(run)}`."
        )
        return
    mixture.fitted_on, text = text_to_fit(mixture, run, using, TUNING_TOKENS)
    mixture.read_fitted_text = functools.partial(copy.copy, text)
    mixture.fit_weight()
    note = f"{second} gets weight {mixture.mix_weight:.3f}, fitted on {mixture.fitted_on}."
    if not using.fit_on:
        note += " --fit-on chooses another text."
    watcher.note(note)
