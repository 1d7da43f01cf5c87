"""The JavaScript's files, joined into rnnlm.mjs and into a page."""

import base64
import json
import re
import zlib
from importlib.resources import files

LIBRARY_NAME, MODEL_NAME, PAGE_NAME = "rnnlm.mjs", "model.rnnlm", "index.html"
# In the order in which a person would read them.
_LIBRARY_FILES = (
    "model.js",
    "network/cells.js",
    "network/network.js",
    "network/remembering.js",
    "network/lookup.js",
    "network/matrix.js",
    "inference/sample.js",
    "inference/reader.js",
    "inference/prompt.js",
    "inference/completion.js",
    "text/normalise.js",
    "text/tokenizer.js",
    "text/subwords.js",
    "text/spelling_cost.js",
    "storage/model_file.js",
    "storage/integers.js",
    "network/simd.js",
)
_IMPORT = re.compile(r"^(import [^;]+;|/\*\* @import .*)\n", re.MULTILINE)
# A JSDoc comment is some words and then some types. Either part may be missing.
_JSDOC = re.compile(r"( *)/\*\*([^@]*?)(?:@.*?)?\*/\n", re.DOTALL)
_STAMP = re.compile(rb"(?:// |<!-- )Written by `rnnlm export`, with checksum (\w{8})\.(?: -->)?\n")


def library() -> str:
    """One module. Only the first file keeps its exports. To save room, types go and tabs indent."""
    texts = (_IMPORT.sub("", _read(f"library/{name}")) for name in _LIBRARY_FILES)
    entry, *others = (_JSDOC.sub(_without_types, text) for text in texts)
    others = [re.sub(r"(?m)^export ", "", text) for text in others]
    text = re.sub(r"\n{3,}", "\n\n", "\n".join([entry, *others]))
    text = re.sub(r"(?m)^(  )+", lambda indent: indent[0].replace("  ", "\t"), text)
    return f"// {_stamp(text)}\n{text}"


def _without_types(comment: re.Match[str]) -> str:
    lines = (line.strip(" *") for line in comment[2].split("\n"))
    return "".join(f"{comment[1]}// {line}\n" for line in lines if line)


def site_page(label: str) -> str:
    """It loads the two files beside it."""
    return _page({"library": LIBRARY_NAME, "model": MODEL_NAME, "label": label})


def single_page(model: bytes, label: str) -> str:
    """It holds the two files itself, in base64, so no text of the model can be read as HTML."""
    library_url = _data_url("text/javascript;charset=utf-8", library().encode())
    model_url = _data_url("application/octet-stream", model)
    return _page({"library": library_url, "model": model_url, "label": label})


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _page(sources: dict[str, str]) -> str:
    parts = {name: _read(f"page/{name}") for name in ("page.css", "worker.js", "page.js")}
    parts["sources.json"] = json.dumps(sources).replace("<", "\\u003c")
    text = re.sub(r" */\* (\S+) \*/", lambda mark: parts[mark[1]], _read("page/index.html"))
    return f"<!-- {_stamp(text)} -->\n{text}"


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _stamp(text: str) -> str:
    return f"Written by `rnnlm export`, with checksum {zlib.crc32(text.encode()):08x}."


def is_unchanged_export(data: bytes) -> bool:
    """Whether some release wrote this page or library, and nobody has edited it since."""
    data = data.replace(b"\r\n", b"\n")  # as git may have saved it
    stamp = _STAMP.match(data)
    return stamp is not None and stamp[1].decode() == f"{zlib.crc32(data[stamp.end() :]):08x}"
