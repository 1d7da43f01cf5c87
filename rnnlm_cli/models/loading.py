"""Whatever `--model` names, behind the model interface."""

from pathlib import Path
from typing import TypeVar

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.mixed_model import Mixture
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel, is_arpa
from rnnlm_cli.ngram.arpa import read_arpa
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Running
from rnnlm_cli.storage.folders import newest_run
from rnnlm_cli.system import cores_each

Model = TypeVar("Model", bound=LanguageModel)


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
    return _labelled(model, path, using)


def _labelled(model: Model, path: Path, using: Using) -> Model:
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
    network = saved.network(how_to_run(using))
    if using.part or len(saved.parts) == 1:
        return network
    return Mixture(network, saved.ngram(), saved.description.ngram_weight)


def _require_part(path: Path, parts: list[str], using: Using) -> None:
    if using.part and using.part not in parts:
        raise InputError(f"{path} has no {using.part} part. Leave out --part.")
    warn_of_idle_flags(using.flags(), parts=len(parts))


def how_to_run(running: Running) -> Running:
    """On all usable cores, unless told otherwise."""
    return running.choose("one for each core that rnnlm may use", threads=cores_each(1))


def load_recurrent(saved: SavedModel, using: Using, watcher: Watcher) -> RecurrentModel:
    """For work that only a network can do."""
    _require_part(saved.path, saved.parts, using)
    if using.part == "ngram":
        raise InputError("This command works only on the recurrent part. Leave out --part ngram.")
    if "ngram" in saved.parts:
        watcher.note(f"Using only the recurrent part of {saved.path}, without its n-gram model.")
    return _labelled(saved.network(how_to_run(using)), saved.path, using)
