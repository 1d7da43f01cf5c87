"""What every format of `rnnlm export` does before it writes."""

from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.network.forward import is_standard
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.files import cannot_write
from rnnlm_cli.storage.model_file import SUFFIX


def default_path(model: Path, ending: str) -> Path:
    return Path("export", model.resolve().name.removesuffix(SUFFIX) + ending)


def require_network_alone(saved: SavedModel, using: Using, holder: str) -> None:
    if "ngram" in saved.parts and not using.part:
        raise InputError(
            f"{saved.path} has an n-gram part, which {holder} cannot hold. Add --part recurrent to "
            "export the network alone. To see how good that is, run "
            f"`rnnlm eval --model {quoted(saved.path)} --part recurrent`."
        )


def require_standard_cell(saved: SavedModel, holder: str) -> None:
    cell = saved.description.settings.cell
    if not is_standard(cell):
        raise InputError(
            f"{saved.path} cannot be exported, because its cell, {cell}, was added or changed in "
            f"network/cells.py. {holder} can hold only the standard lstm, gru and elman."
        )


def require_nothing_private(model: Path) -> None:
    count = count_recited(SavedModel(model, "recurrent"))
    if count:
        raise InputError(
            f"{model} recites private strings of its training text ({count:,} in all), such as "
            "e-mail addresses or passwords. Train it again with --mask private. If anyone may read "
            "them, add --allow-private."
        )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
