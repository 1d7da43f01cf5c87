"""Whatever `--model` and `--mix` name, behind the model interface."""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import TUNING_TOKENS, Mixture
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel, is_arpa
from rnnlm_cli.models.texts import opening, text_to_fit, why_not_to_fit
from rnnlm_cli.ngram.arpa import read_arpa
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_flags,
)
from rnnlm_cli.settings.inference import Mixing, Part
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.storage.folders import newest_run
from rnnlm_cli.system.machine import cores_each

Model = TypeVar("Model", bound=LanguageModel)


def model_path(path: Path | None, watcher: Watcher, *kinds: str) -> Path:
    """`path`, or the newest run of one of those kinds."""
    return path or _newest(kinds, watcher)


def language_model_path(
    path: Path | None, given: Given, watcher: Watcher, needs_network: bool = False
) -> Path:
    """`path`, or the newest language model that the flags can be used with."""
    kinds = ["recurrent"]
    if not needs_network and "label" not in given and given.get("part") != "recurrent":
        kinds.append("ngram")
    second = Path(given["mix"]) if given.get("mix") else None
    return path or _newest(kinds, watcher, besides=second)


def _newest(kinds: Sequence[str], watcher: Watcher, besides: Path | None = None) -> Path:
    path = newest_run(kinds, besides).path
    watcher.note(f"Using {path}, the newest run.")
    return path


def load_model(path: Path, given: Given) -> LanguageModel:
    """A run trained `--with-ngram` is the mixture of its two parts, unless `--part` names one."""
    model = _load(path, given)
    model.paths = (path.absolute(),)
    return _labelled(model, path, given)


def _labelled(model: Model, path: Path, given: Given) -> Model:
    return model.with_label(given["label"], str(path)) if "label" in given else model


def _load(path: Path, given: Given) -> LanguageModel:
    if is_arpa(path):
        _require_part(path, ["ngram"], given)
        return NgramModel(*read_arpa(path, Reading.among(given)), "line")
    saved = SavedModel(path, "recurrent", "ngram")
    part = given.get("part")
    _require_part(path, saved.parts, given)
    if saved.parts == ["ngram"]:
        return saved.ngram()
    if part == "ngram":
        if "label" in given:
            raise InputError("The n-gram part knows no labels. Leave out --label or --part ngram.")
        return saved.ngram()
    network = saved.network(how_to_run(given))
    if part or len(saved.parts) == 1:
        return network
    mixture = Mixture(network, saved.ngram(), saved.description.ngram_weight)
    run = saved.run
    if run and run.record.summary and run.is_held_out:
        valid = run.held_out_path("valid")
        if valid.exists():
            mixture.fitted_on = valid
            mixture.read_fitted_text = functools.partial(
                opening, network, [valid.absolute()], Reading(), TUNING_TOKENS, own_labels=True
            )
    return mixture


def _require_part(path: Path, parts: list[str], given: Given) -> None:
    if given.get("part", parts[0]) not in parts:
        raise InputError(f"{path} has no {given['part']} part. Leave out --part.")
    warn_of_idle_flags(given, parts=len(parts))


def how_to_run(given: Given) -> Running:
    """On all usable cores, unless told otherwise."""
    return Running.among({"threads": cores_each(1)} | given)


def load_recurrent(saved: SavedModel, given: Given, watcher: Watcher) -> RecurrentModel:
    """For work that only a network can do."""
    _require_part(saved.path, saved.parts, given)
    if given.get("part") == "ngram":
        raise InputError("This command works only on the recurrent part. Leave out --part ngram.")
    if "ngram" in saved.parts:
        watcher.note(f"Using only the recurrent part of {saved.path}, without its n-gram model.")
    return _labelled(saved.network(how_to_run(given)), saved.path, given)


def load_mixed(path: Path, given: Given, watcher: Watcher, adapts: bool = False) -> LanguageModel:
    """The model at `path`, mixed with that of `--mix` if it is given.

    `adapts` says that the caller has a use of its own for `--fit-on`.
    """
    mixing = Mixing.among(given)
    model = load_model(path, given)
    if mixing.mix:
        model = _mixed(model, path, Path(mixing.mix), given, watcher)
    elif isinstance(model, Mixture):
        if given.keys() & {"mix_weight", "fit_on"}:
            _weigh(model, path, "The n-gram part", given, watcher)
    elif "mix_weight" in given:
        has_two_parts = not is_arpa(path) and len(SavedModel(path).parts) == 2
        remedy = "Leave out --part." if has_two_parts else "Name the second with --mix."
        raise InputError(f"--mix-weight needs two models. {remedy}")
    warn_of_idle_flags(
        given,
        is_ngram=bool(model.order),
        fits=adapts or bool(model.fitted_on),
        has_unknown_words="<0x00>" not in model.tokenizer.tokens,
    )
    return model


def load_to_generate(
    path: Path, given: Given, watcher: Watcher, uses_threads: bool = False
) -> LanguageModel:
    """For commands that step in numpy. Only fitting a mixture needs torch."""
    if "fit_on" not in given and ("mix" not in given or "mix_weight" in given):
        warn_of_idle_flags(given, uses_torch=False, uses_threads=uses_threads)
        given = {name: value for name, value in given.items() if name not in Running.names()}
    return load_mixed(path, given, watcher)


def _mixed(
    first: LanguageModel, path: Path, other: Path, given: Given, watcher: Watcher
) -> Mixture:
    second = load_model(
        other, {name: value for name, value in given.items() if name not in Part.names()}
    )
    if second.labels and not first.labels:
        raise InputError(f"Only {other} has labels. Give that one to --model, and {path} to --mix.")
    try:
        mixture = Mixture(first, second)
    except InputError as error:
        remedy = f"Make a matching one with `rnnlm ngram CORPUS --tokenizer {quoted(path)}`."
        raise InputError(
            f"Cannot mix {path} with {other}. {error} "
            + ("Make both from the same tokens and sequences." if is_arpa(path) else remedy)
        ) from error
    _weigh(mixture, path, str(other), given, watcher)
    return mixture


def _weigh(mixture: Mixture, run: Path, second: str, given: Given, watcher: Watcher) -> None:
    weight = Mixing.among(given).mix_weight
    if weight != "auto":
        mixture.mix_weight = float(weight)
        mixture.keep_weight()
        return
    if run.is_file() and not given.get("fit_on"):
        raise InputError(f"{run} has no validation text. Give --fit-on or --mix-weight.")
    problem = "" if given.get("fit_on") else why_not_to_fit(mixture, run)
    if problem:  # fitting would give all the weight to whichever model has memorised the text
        mixture.keep_weight()
        watcher.note(
            f"{second} gets weight {mixture.mix_weight:.3f}, which is not fitted, because "
            f"{problem}. Give --fit-on a text that is new to both, or make a matching model with "
            f"`rnnlm ngram CORPUS --tokenizer {quoted(run)}`."
        )
        return
    mixture.fitted_on, text = text_to_fit(mixture, run, given, TUNING_TOKENS)
    mixture.read_fitted_text = functools.partial(copy.copy, text)
    mixture.fit_weight()
    note = f"{second} gets weight {mixture.mix_weight:.3f}, fitted on {mixture.fitted_on}."
    if "fit_on" not in given:
        note += " --fit-on chooses another text."
    watcher.note(note)
