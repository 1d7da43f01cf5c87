"""Tokenizers made elsewhere: a run's own, a SentencePiece model or a token list."""

import base64
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from rnnlm_cli.config import MAX_VOCAB_SIZE, Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.readers import decoded_blocks
from rnnlm_cli.text.subword import SubwordTokenizer, model_tokens
from rnnlm_cli.text.tokenizer import WORD_START, ListTokenizer, Tokenizer

RUN_FILE = "tokenizer.json"
_NAMES = {
    "unk": ("<unk>", "[unk]"),
    "bos": ("<bos>", "<s>", "<sos>", "<sos/eos>"),
    "eos": ("<eos>", "</s>", "<sos/eos>"),
}
_PADDING = ("<pad>", "[pad]", "<blk>", "<blank>", "<eps>")


def load_saved(path: Path) -> Tokenizer:
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        if "model" in saved:
            return SubwordTokenizer(**saved | {"model": base64.b64decode(saved["model"])})
        return ListTokenizer(**saved)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from error


def load_outside(path: Path, lowercase: bool) -> Tokenizer:
    """Whatever `--tokenizer PATH` names, with its ids unchanged."""
    if not path.exists():
        raise InputError(
            f"--tokenizer must be auto, word, char, bpe or an existing path, not '{path}'."
        )
    if path.is_dir() or path.name == RUN_FILE:
        saved = load_saved(path / RUN_FILE if path.is_dir() else path)
        return dataclasses.replace(saved, lowercase=saved.lowercase or lowercase)
    if path.suffix != ".model":
        tokens = _read_list(path)
        return ListTokenizer(kind=_list_kind(tokens), lowercase=lowercase, **with_specials(tokens))
    model = path.read_bytes()
    try:
        fields = with_specials(*model_tokens(model))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path} is not a SentencePiece model, or it is damaged.") from error
    return SubwordTokenizer(kind="bpe", model=model, lowercase=lowercase, **fields)


def with_specials(tokens: list[str], declared: dict[str, int] | None = None) -> dict[str, Any]:
    """A tokenizer's fields: each special found by its usual names, or else appended."""
    tokens, ids = list(tokens), dict(declared or {})
    known = {token.lower(): id_ for id_, token in enumerate(tokens) if token[:1] in "<["}
    for role, names in _NAMES.items():
        ids.setdefault(role, next((known[name] for name in names if name in known), len(tokens)))
        if ids[role] == len(tokens):
            tokens.append(names[0])
    padding = {known[name] for name in _PADDING if name in known} | {ids.pop("pad", ids["bos"])}
    return {"tokens": tokens, "padding": sorted(padding - set(ids.values())), **ids}


def _read_list(path: Path) -> list[str]:
    text = "".join(decoded_blocks(path, Reading())).replace("\ufeff", "")
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t")]
    if not 0 < len(lines) <= MAX_VOCAB_SIZE:
        raise InputError(f"{path} must list from 1 to {MAX_VOCAB_SIZE:,} tokens.")
    by_id: dict[int, str] = {}
    seen = set()
    for position, (line_number, line) in enumerate(lines):
        match = re.fullmatch(r"([^ \t]+| (?=[ \t]\d))(?:[ \t]+(\d{1,9}))?", line.rstrip(" \t"))
        if not match:
            raise InputError(f"{path}, line {line_number}: expected 'token' or 'token id'.")
        token, id_ = match[1], int(match[2] or position)
        if id_ in by_id or token in seen:
            raise InputError(f"{path}, line {line_number}: this token or id stands twice.")
        by_id[id_] = token
        seen.add(token)
    if gaps := set(range(len(by_id))) - by_id.keys():
        raise InputError(f"{path} has no token with id {min(gaps)}. Ids must run from 0, unbroken.")
    return [by_id[id_] for id_ in range(len(by_id))]


def _list_kind(tokens: list[str]) -> str:
    """Going by the tokens that are neither specials nor Kaldi's #0, #1..."""
    ordinary = [token for token in tokens if not re.fullmatch(r"<.+>|\[.+\]|#\d+", token)]
    if any(token.startswith(WORD_START) for token in ordinary):
        return "piece"
    return "char" if all(len(token) == 1 for token in ordinary) else "word"
