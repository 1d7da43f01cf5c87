"""Lists of tokens as other tools save them: a vocab.json, or a token on each line."""

import json
import re
from pathlib import Path

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.settings.training import MAX_VOCAB_SIZE
from rnnlm_cli.text.readers import byte_blocks

_COUNTS = " If the numbers are counts, keep only the first column."


def token_list_text(path: Path) -> str:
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


def listed_tokens(path: Path, text: str, instead: str) -> list[str]:
    """In the order of their ids. `instead` is the advice for a JSON file of another kind."""
    is_json = path.suffix == ".json" or re.match(r'\{\s*"[^\n]*":', text)
    return in_order(path, _from_json(path, text, instead) if is_json else _listed(path, text))


def in_order(path: Path | str, by_id: dict[int, str]) -> list[str]:
    if not 0 < len(by_id) <= MAX_VOCAB_SIZE:
        raise InputError(f"{path} must list from 1 to {MAX_VOCAB_SIZE:,} tokens.")
    if gaps := set(range(len(by_id))) - by_id.keys():
        raise InputError(
            f"{path} has no token with id {min(gaps)}. Ids must count up from 0.{_COUNTS}"
        )
    return [by_id[id_] for id_ in range(len(by_id))]


def _from_json(path: Path, text: str, instead: str) -> dict[int, str]:
    """A vocab.json, which maps each token to its id, or a plain list."""
    try:
        ids = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON.") from error
    if isinstance(ids, list) and all(isinstance(token, str) for token in ids):
        return dict(enumerate(ids))
    if isinstance(ids, dict) and isinstance(ids.get("model"), dict):
        raise InputError(f"{path} is a Hugging Face tokenizer, which rnnlm cannot run. {instead}")
    if not isinstance(ids, dict) or any(type(id_) is not int for id_ in ids.values()):
        raise InputError(f"{path} does not map tokens to ids. {instead}")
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
