"""What every format of `rnnlm export` does before it writes."""

from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.network.forward import is_standard
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.files import cannot_write
from rnnlm_cli.storage.model_file import SUFFIX


def open_exportable(path: Path, using: Using, allow_private: bool) -> SavedModel:
    saved = SavedModel(path, "recurrent")
    recited = 0 if allow_private else count_recited(saved)
    if recited:
        raise InputError(
            f"{path} recites private strings of its training text ({recited:,} in all), such as "
            "e-mail addresses or passwords. Train it again with --mask private. If anyone may read "
            "them, add --allow-private."
        )
    if "ngram" in saved.parts and not using.part:
        raise InputError(
            f"{path} has an n-gram part, which an export cannot hold. Add --part recurrent to "
            "export the network alone. To see how good that is, run "
            f"`rnnlm eval --model {quoted(path)} --part recurrent`."
        )
    cell = saved.settings.cell
    if saved.description.cell_mark or not is_standard(cell):
        raise InputError(
            f"{path} cannot be exported, because its cell, {cell}, was added or changed in "
            "network/cells.py. An export can hold only the standard lstm, gru and elman."
        )
    return saved


def default_path(model: Path, ending: str) -> Path:
    return Path("export", model.resolve().name.removesuffix(SUFFIX) + ending)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
