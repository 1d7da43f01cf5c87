"""Whether a file is from an earlier export, by this release or another, and so may be replaced."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from rnnlm_cli.export.onnx.graph import GRAPH_NAME

_NOTE_BEGINNING = rb".+\.onnx: a recurrent language model \(\w+\), as "


def is_our_graph(path: Path) -> bool:
    try:
        return onnx.load(path, load_external_data=False).graph.name == GRAPH_NAME
    except DecodeError:
        return False


def is_our_note(path: Path) -> bool:
    return re.match(_NOTE_BEGINNING, path.read_bytes()) is not None


def is_our_tokenizer(path: Path) -> bool:
    return _json_object(path).keys() >= {"kind", "lowercase", "unk", "bos", "eos", "tokens"}


def is_our_subword_model(path: Path) -> bool:
    """We write it twice: on its own, and inside the tokenizer's file beside it."""
    beside = path.with_name(path.name.removesuffix(".spm.model") + ".tokenizer.json")
    return _json_object(beside).get("model") == base64.b64encode(path.read_bytes()).decode()


def _json_object(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
