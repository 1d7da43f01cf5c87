"""A tokenizer as JSON: as a run's tokenizer.json has it, or more briefly for a model file."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer
from rnnlm_cli.text.tokenizers.subword_proto import SubwordModel, put_together, taken_apart
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer

RUN_FILE = "tokenizer.json"


def load_saved(path: Path) -> Tokenizer:
    try:
        return from_dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from error


def as_brief_dict(tokenizer: Tokenizer) -> dict[str, Any]:
    """A SentencePiece model repeats the tokens, so only the rest of it is kept."""
    saved = tokenizer.as_dict()
    if isinstance(tokenizer, SubwordTokenizer):
        model = taken_apart(tokenizer.model)
        score_bits = np.frombuffer(b"".join(model.scores), "<i4").astype(np.int64)
        del saved["model"]
        saved["subwords"] = {
            # The scores of bpe are 0, −1, −2..., so these repeat and compress well.
            "score_bit_steps": np.diff(score_bits, prepend=0).tolist(),
            "types": model.types,
            "settings": base64.b64encode(model.settings).decode(),
        }
    return saved


def from_dict(saved: dict[str, Any]) -> Tokenizer:
    """From either form."""
    fields = dict(saved)
    if "subwords" in fields:
        model = _subword_model(fields.pop("subwords"), fields["tokens"])
        return SubwordTokenizer(model=model, **fields)
    if "model" in fields:
        return SubwordTokenizer(model=base64.b64decode(fields.pop("model")), **fields)
    return ListTokenizer(**fields)


def _subword_model(subwords: dict[str, Any], tokens: list[str]) -> bytes:
    scores = np.cumsum(subwords["score_bit_steps"]).astype("<i4").view("V4").tolist()
    pieces = [token.encode() for token in tokens[: len(scores)]]  # others were added after them
    settings = base64.b64decode(subwords["settings"])
    return put_together(SubwordModel(pieces, scores, subwords["types"], settings))
