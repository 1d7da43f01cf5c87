"""A model with the one that `--mix` names, and fitting the weight between them."""

import copy
import functools
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import TUNING_TOKENS, Mixture
from rnnlm_cli.models.saved_model import SavedModel, is_arpa
from rnnlm_cli.models.texts import opening, text_to_fit, why_not_to_fit
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Reading


def load_mixed(path: Path, using: Using, watcher: Watcher, adapts: bool = False) -> LanguageModel:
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
    return model


def load_to_generate(
    path: Path, using: Using, watcher: Watcher, uses_threads: bool = False
) -> LanguageModel:
    """For commands that step in numpy. Only fitting a mixture needs torch."""
    if not using.fit_on and (not using.mix or using.is_given("mix_weight")):
        warn_of_idle_flags(using.flags(), uses_torch=False, uses_threads=uses_threads)
        using = using.without("threads", "device")
    return load_mixed(path, using, watcher)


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
