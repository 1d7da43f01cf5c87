"""Tokenizers made elsewhere: a run's own, a SentencePiece model or a token list."""

import base64
import dataclasses
import json
import re
from pathlib import Path

from rnnlm_cli.config import MAX_VOCAB_SIZE
from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.text.foreign import SENTENCEPIECE
from rnnlm_cli.text.readers import byte_blocks
from rnnlm_cli.text.tokenizers.specials import WORD_START, with_specials
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer, from_sentencepiece
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer

RUN_FILE = "tokenizer.json"
_SEPARATORS = ("<space>", "[space]", "|", "<sp>")
_OTHER_SUBWORDS = {
    "WordPiece tokens, marked with ##": r"##\w+",
    "subwords marked with @@": r".+@@",
    "byte-level subwords, marked with Ġ": r"Ġ.+",
}
_INSTEAD = "Give a SentencePiece model, or learn subwords with --tokenizer bpe."
_COUNTS = " If the numbers are counts, keep only the first column."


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
    if path.is_dir() and not (path := path / RUN_FILE).exists():
        raise InputError(f"{path.parent} has no {RUN_FILE}. Name a run, or the tokenizer's file.")
    try:
        with path.open("rb") as file:
            opening = file.read(200)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if path.suffix == ".model" or re.match(SENTENCEPIECE, opening, re.DOTALL):
        try:
            return from_sentencepiece(path.read_bytes(), lowercase)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{path} is not a SentencePiece model, or it is damaged.") from error
    text = _decoded(path)
    if path.suffix != ".json" and not re.match(r'\{\s*"[^\n]*":', text):
        return _from_list(path, _listed(path, text), lowercase)
    if re.match(r'\{\s*"kind":', text):
        saved = load_saved(path)
        return dataclasses.replace(saved, lowercase=saved.lowercase or lowercase)
    return _from_list(path, _from_json(path, text), lowercase)


def _decoded(path: Path) -> str:
    """--encoding is for the corpus, so its advice would not help here."""
    try:
        return (
            b"".join(byte_blocks(path))
            .decode("utf-8-sig")
            .replace("\r\n", "\n")
            .replace("\r", "\n")
        )
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save the token list as UTF-8.") from error


def _from_json(path: Path, text: str) -> dict[int, str]:
    """A vocab.json, which maps each token to its id."""
    try:
        ids = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON.") from error
    if isinstance(ids, dict) and isinstance(ids.get("model"), dict):
        raise InputError(f"{path} is a Hugging Face tokenizer, which rnnlm cannot run. {_INSTEAD}")
    if not isinstance(ids, dict) or any(type(id_) is not int for id_ in ids.values()):
        raise InputError(f"{path} does not map tokens to ids. {_INSTEAD}")
    if len(set(ids.values())) < len(ids):
        raise InputError(f"{path} gives the same id to several tokens.")
    return {id_: token for token, id_ in ids.items()}


def _listed(path: Path, text: str) -> dict[int, str]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t")]
    if re.search(r"\A[^\t\n]+\t0\n", text) and re.search(r"\t-\d[\d.e+-]*$", text, re.MULTILINE):
        raise InputError(
            f"{path} is a SentencePiece .vocab file, which has scores, not ids. Give the model "
            f"that was made with it: --tokenizer {quoted(path.with_suffix('.model'))}"
        )
    by_id: dict[int, str] = {}
    seen: dict[str, int] = {}  # the line of each token and id
    for position, (line_number, line) in enumerate(lines[: MAX_VOCAB_SIZE + 1]):
        match = re.fullmatch(r"([^ \t]+| (?=[ \t]\d))(?:[ \t]+(\d{1,9}))?", line.rstrip(" \t"))
        if not match:
            raise InputError(f"{path}, line {line_number}: expected 'token' or 'token id'.")
        token, id_ = match[1], int(match[2] or position)
        for what in (f'Token "{token}"', f"Id {id_}"):
            if (first := seen.setdefault(what, line_number)) != line_number:
                raise InputError(
                    f"{path}: {what} appears twice, on lines {first} and {line_number}."
                    + _COUNTS * what.startswith("Id")
                )
        by_id[id_] = token
    return by_id


def _from_list(path: Path, by_id: dict[int, str], lowercase: bool) -> Tokenizer:
    if not 0 < len(by_id) <= MAX_VOCAB_SIZE:
        raise InputError(f"{path} must list from 1 to {MAX_VOCAB_SIZE:,} tokens.")
    if gaps := set(range(len(by_id))) - by_id.keys():
        raise InputError(
            f"{path} has no token with id {min(gaps)}. Ids must count up from 0.{_COUNTS}"
        )
    tokens = [by_id[id_] for id_ in range(len(by_id))]
    kind, separator = _list_kind(tokens), None
    for name, pattern in _OTHER_SUBWORDS.items():
        if sum(bool(re.fullmatch(pattern, token)) for token in tokens) > len(tokens) / 20:
            warn(
                f"{path} lists {name}. rnnlm does not cut words in that way, so this suits only "
                f"text that is already cut into those tokens. {_INSTEAD}"
            )
    if kind == "char" and " " not in tokens:
        names = [token.lower() for token in tokens]
        separator = next((names.index(name) for name in _SEPARATORS if name in names), None)
    return ListTokenizer(
        kind=kind, lowercase=lowercase, separator=separator, **with_specials(tokens)
    )


def _list_kind(tokens: list[str]) -> str:
    """Going by the tokens that are neither specials nor Kaldi's SIL, #0, #1..."""
    ordinary = [
        token for token in tokens if not re.fullmatch(r"<.+>|\[.+\]|#\d+|!?SIL|[SN][PS]N", token)
    ]
    if any(token.startswith(WORD_START) for token in ordinary):
        return "piece"
    return "char" if all(len(token) == 1 for token in ordinary) else "word"
