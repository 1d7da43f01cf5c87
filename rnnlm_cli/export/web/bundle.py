"""`rnnlm export` for the web: a folder to publish, or one page that holds everything."""

from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.common import (
    default_path,
    make_folder,
    require_network_alone,
    require_standard_cell,
)
from rnnlm_cli.export.web import sources
from rnnlm_cli.export.web.sources import LIBRARY_NAME, MODEL_NAME, PAGE_NAME
from rnnlm_cli.models.loading import load_recurrent
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.files import write_together
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.storage.model_file import file_bytes
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer
from rnnlm_cli.text.tokenizers.subword_proto import cuts_as_ours

_PAGE_ENDINGS = (".html", ".htm")


def export(
    path: Path, named: Path | None, form: str, using: Using, watcher: Watcher
) -> dict[str, Any]:
    """`form` is web or html. `named` is the folder or the page, if the user chose one."""
    saved = SavedModel(path, "recurrent")
    require_network_alone(saved, using, "a page")
    require_standard_cell(saved, "A page")
    _require_usable_tokenizer(saved)
    model = load_recurrent(saved, using, watcher)
    label = model.label or _commonest_label(model)

    files: dict[Path, bytes]
    if form == "html":
        out = named or default_path(path, ".html")
        _require_safe_page(out, path)
        files = {
            out: sources.single_page(_model_file(saved, model, using, watcher), label).encode()
        }
    else:
        out = named or default_path(path, "")
        _require_safe_site(out, path)
        files = {
            out / PAGE_NAME: sources.site_page(label).encode(),
            out / LIBRARY_NAME: sources.library().encode(),
            out / MODEL_NAME: _model_file(saved, model, using, watcher),
        }
    write_together(files)
    return {"bytes": sum(map(len, files.values())), "files": list(map(str, files))}


def _require_usable_tokenizer(saved: SavedModel) -> None:
    tokenizer = saved.description.tokenizer
    if isinstance(tokenizer, SubwordTokenizer) and not cuts_as_ours(tokenizer.model):
        kind = "a SentencePiece model with other settings than rnnlm's"
    elif tokenizer.kind == "piece":
        kind = "a list of another tool's subwords"
    else:
        return
    raise InputError(
        f"The tokenizer of {saved.path} is {kind}, which a page cannot run. Train again with "
        "--tokenizer bpe, char or word, or export it with --format onnx."
    )


def _commonest_label(model: RecurrentModel) -> str:
    return max(model.labels, key=lambda label: model.labels[label][1], default="")


def _model_file(saved: SavedModel, model: RecurrentModel, using: Using, watcher: Watcher) -> bytes:
    """With the network alone."""
    if not saved.file:
        from rnnlm_cli.training.shrink import packed_network

        watcher.note(f"{saved.path} has no {MODEL_NAME}, so its weights are packed now.")
        return packed_network(saved, model, watcher).as_bytes()
    warn_of_idle_flags(using.flags(), uses_torch=False, uses_threads=False)
    if "ngram" not in saved.parts:
        return saved.file.path.read_bytes()
    return file_bytes(saved.file.description.network_alone(), saved.file.weights)


def _require_safe_page(out: Path, model: Path) -> None:
    if out.suffix.lower() not in _PAGE_ENDINGS:
        raise InputError(f"--out names the page, and must end in .html. {out} does not.")
    make_folder(out.parent)
    require_safe_output(out, [], [model])
    _require_unchanged(out)


def _require_safe_site(folder: Path, model: Path) -> None:
    if folder.suffix.lower() in _PAGE_ENDINGS:
        raise InputError(
            f"--format web writes a folder. For one page, use --format html --out {quoted(folder)}."
        )
    if folder.is_file():
        raise InputError(f"--format web writes a folder, and {folder} is a file. Choose another.")
    make_folder(folder)
    for name in (PAGE_NAME, LIBRARY_NAME):
        require_safe_output(folder / name, [], [model])
        _require_unchanged(folder / name)
    has_earlier_export = (folder / LIBRARY_NAME).exists()
    require_safe_output(folder / MODEL_NAME, [], [model])
    if (folder / MODEL_NAME).exists() and not has_earlier_export:
        raise _in_the_way(folder / MODEL_NAME, "is not from an export")


def _require_unchanged(path: Path) -> None:
    if path.exists() and not sources.is_unchanged_export(path.read_bytes()):
        raise _in_the_way(path, "is not from an export, or was edited since")


def _in_the_way(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}, so it is not replaced. Move it, or choose another --out.")
