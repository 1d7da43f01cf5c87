"""Tokenizers made elsewhere: a run's own, a SentencePiece model or a token list."""

import base64
import dataclasses
import json
import re
from pathlib import Path

from rnnlm_cli.config import MAX_VOCAB_SIZE, Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.readers import decoded_blocks
from rnnlm_cli.text.tokenizers.specials import WORD_START, with_specials
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer, from_sentencepiece
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer

RUN_FILE = "tokenizer.json"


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
    try:
        return from_sentencepiece(path.read_bytes(), lowercase)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path} is not a SentencePiece model, or it is damaged.") from error


def _read_list(path: Path) -> list[str]:
    text = "".join(decoded_blocks(path, Reading())).replace("\ufeff", "")
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t")]
    if not 0 < len(lines) <= MAX_VOCAB_SIZE:
        raise InputError(f"{path} must list from 1 to {MAX_VOCAB_SIZE:,} tokens.")
    by_id: dict[int, str] = {}
    seen: dict[str, int] = {}  # the line of each token and id
    for position, (line_number, line) in enumerate(lines):
        match = re.fullmatch(r"([^ \t]+| (?=[ \t]\d))(?:[ \t]+(\d{1,9}))?", line.rstrip(" \t"))
        if not match:
            raise InputError(f"{path}, line {line_number}: expected 'token' or 'token id'.")
        token, id_ = match[1], int(match[2] or position)
        for what in (f'Token "{token}"', f"Id {id_}"):
            if (first := seen.setdefault(what, line_number)) != line_number:
                raise InputError(
                    f"{path}: {what} appears twice, on lines {first} and {line_number}."
                )
        by_id[id_] = token
    if gaps := set(range(len(by_id))) - by_id.keys():
        raise InputError(f"{path} has no token with id {min(gaps)}. Ids must count up from 0.")
    return [by_id[id_] for id_ in range(len(by_id))]


def _list_kind(tokens: list[str]) -> str:
    """Going by the tokens that are neither specials nor Kaldi's #0, #1..."""
    ordinary = [token for token in tokens if not re.fullmatch(r"<.+>|\[.+\]|#\d+", token)]
    if any(token.startswith(WORD_START) for token in ordinary):
        return "piece"
    return "char" if all(len(token) == 1 for token in ordinary) else "word"
