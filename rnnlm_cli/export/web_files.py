"""`rnnlm export` for the web: a folder to publish, or one page that holds everything.

The files in web/library are joined into rnnlm.mjs, and those in web/page into the page.
"""

import base64
import json
import re
import zlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.common import default_path, make_folder
from rnnlm_cli.inference.keyboard.words import BlockList, Words
from rnnlm_cli.models.loading import SavedModel, load_recurrent
from rnnlm_cli.models.recall.evidence import saved_gates
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.files import write_together
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.training.shrink import packed_network

_PAGE_ENDINGS = (".html", ".htm")
_NOT_REPLACED = "so it is not replaced. Move it, or choose another --out."
LIBRARY_NAME, MODEL_NAME, PAGE_NAME = "rnnlm.mjs", "model.rnnlm", "index.html"
# In the order in which a person would read them.
_LIBRARY_FILES = (
    "model.js",
    "network/cells.js",
    "network/network.js",
    "network/recent_steps.js",
    "network/lookup.js",
    "network/matrix.js",
    "inference/sample.js",
    "inference/reader.js",
    "inference/prompt.js",
    "text/normalise.js",
    "keyboard/keyboard.js",
    "keyboard/words.js",
    "keyboard/slips.js",
    "keyboard/search.js",
    "keyboard/history.js",
    "recall/memory.js",
    "recall/recalling.js",
    "text/tokenizer.js",
    "text/subwords.js",
    "text/spelling_cost.js",
    "storage/model_file.js",
    "storage/integers.js",
    "network/simd.js",
    "recall/gate.js",
)
# Each uses only those before it.
_PAGE_FILES = ("requests.js", "editor.js", "writing.js", "suggestions.js", "colours.js", "page.js")
_TOKEN_NAMES = {"char": "characters", "word": "words"}
_IMPORT = re.compile(r"^(import [^;]+;|/\*\* @import .*)\n", re.MULTILINE)
_STAMP = re.compile(rb"(?:// |<!-- )Written by `rnnlm export`, with checksum (\w{8})\.(?: -->)?\n")


def export_web(
    saved: SavedModel,
    named: Path | None,
    form: str,
    using: Using,
    watcher: Watcher,
    block: Sequence[str] = (),
) -> dict[str, Any]:
    """`form` is web or html. `named` is the folder or the page, if the user chose one.

    The page never suggests a word of `block`.
    """
    _require_usable_tokenizer(saved)
    model = load_recurrent(saved, using, watcher)
    if block:
        watcher.note(BlockList(Words(model.tokenizer), block).summary())
    facts = {"about": _about(model), "label": model.labels.usual, "block": list(block)}
    if form == "html":
        out = named or default_path(saved.path, ".html")
        _require_safe_page(out, saved.path)
        # The page holds both files in base64, so no text of the model can be read as HTML.
        script = _data_url("text/javascript;charset=utf-8", library().encode())
        data = _data_url("application/octet-stream", _model_file(saved, model, using, watcher))
        files = {out: _page(script, data, facts).encode()}
    else:
        out = named or default_path(saved.path, "")
        _require_safe_site(out, saved.path)
        files = {
            out / PAGE_NAME: _page(LIBRARY_NAME, MODEL_NAME, facts).encode(),
            out / LIBRARY_NAME: library().encode(),
            out / MODEL_NAME: _model_file(saved, model, using, watcher),
        }
    write_together(files)
    return {"bytes": sum(map(len, files.values())), "files": list(map(str, files))}


def _about(model: RecurrentModel) -> str:
    """Nothing in it comes from the user's text or machine."""
    settings, tokenizer = model.settings, model.tokenizer
    layers = "one layer" if settings.layers == 1 else f"{settings.layers} layers"
    tokens = _TOKEN_NAMES.get(tokenizer.kind, "words and pieces of words")
    return (
        f"The model is a small recurrent neural network, with {layers} of {settings.hidden:,} "
        f"{settings.cell.upper()} units. It knows {len(tokenizer):,} {tokens}."
    )


def _require_usable_tokenizer(saved: SavedModel) -> None:
    rules = saved.description.tokenizer.foreign_rules
    if not rules:
        return
    raise InputError(
        f"The tokenizer of {saved.path} is {rules}, which a page cannot run. Train again with "
        "--tokenizer bpe, char or word, or export it with --format onnx."
    )


def _model_file(saved: SavedModel, model: RecurrentModel, using: Using, watcher: Watcher) -> bytes:
    """With the network alone."""
    if not saved.file:
        return packed_network(saved, model, watcher).as_bytes()
    warn_of_idle_flags(using.flags(), uses_torch=False, uses_threads=False)
    return saved.file.as_bytes(ngram_weight=None)


def _require_safe_page(out: Path, model: Path) -> None:
    if out.suffix.lower() not in _PAGE_ENDINGS:
        raise InputError(f"--out names the page, and must end in .html. {out} does not.")
    make_folder(out.parent)
    _require_unchanged(out, model)


def _require_safe_site(folder: Path, model: Path) -> None:
    if folder.suffix.lower() in _PAGE_ENDINGS:
        raise InputError(
            f"--format web writes a folder. For one page, use --format html --out {quoted(folder)}."
        )
    if folder.is_file():
        raise InputError(f"--format web writes a folder, and {folder} is a file. Choose another.")
    make_folder(folder)
    for name in (PAGE_NAME, LIBRARY_NAME):
        _require_unchanged(folder / name, model)
    require_safe_output(folder / MODEL_NAME, [], [model])
    if (folder / MODEL_NAME).exists() and not (folder / LIBRARY_NAME).exists():
        raise InputError(f"{folder / MODEL_NAME} is not from an export, {_NOT_REPLACED}")


def _require_unchanged(path: Path, model: Path) -> None:
    """Only a page or a library that some release wrote, and that nobody edited, is replaced."""
    require_safe_output(path, [], [model])
    if not path.exists():
        return
    data = path.read_bytes().replace(b"\r\n", b"\n")  # as git may have saved it
    stamp = _STAMP.match(data)
    if not stamp or stamp[1].decode() != f"{zlib.crc32(data[stamp.end() :]):08x}":
        raise InputError(f"{path} is not from an export, or was edited since, {_NOT_REPLACED}")


def library() -> str:
    """One module. Only the first file keeps its exports."""
    entry, *others = (f"library/{name}" for name in _LIBRARY_FILES)
    text = re.sub(r"\n{3,}", "\n\n", _IMPORT.sub("", _read(entry)) + "\n" + _joined(others))
    saved = saved_gates()
    gate = json.dumps({"scale": saved["scale"], "layers": saved["network"]}, separators=(",", ":"))
    text = text.replace("{ scale: 1, layers: [] }", gate)
    return f"// {_stamp(text)}\n{text}"


def _joined(names: list[str]) -> str:
    """Modules as one text, without their imports and exports."""
    return re.sub(r"(?m)^export ", "", _IMPORT.sub("", "\n".join(map(_read, names))))


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _page(library_url: str, model_url: str, facts: dict[str, Any]) -> str:
    sources = {"library": library_url, "model": model_url, **facts}
    parts = {name: _read(f"page/{name}") for name in ("page.css", "worker.js")}
    parts["page.js"] = _joined([f"page/{name}" for name in _PAGE_FILES])
    parts["sources.json"] = json.dumps(sources).replace("<", "\\u003c")
    text = re.sub(r" */\* (\S+) \*/", lambda mark: parts[mark[1]], _read("page/index.html"))
    return f"<!-- {_stamp(text)} -->\n{text}"


def _read(name: str) -> str:
    return resources.files(__package__).joinpath("web", name).read_text("utf-8")


def _stamp(text: str) -> str:
    return f"Written by `rnnlm export`, with checksum {zlib.crc32(text.encode()):08x}."
