"""Tokenizers from files: a run's own, a SentencePiece model, or another tool's list of tokens."""

import base64
import json
import re
from numbers import Integral
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.settings.training import MAX_VOCAB_SIZE
from rnnlm_cli.text.labels import Labels
from rnnlm_cli.text.readers import SENTENCEPIECE, byte_blocks, first_bytes
from rnnlm_cli.text.tokenizers.lists import (
    LIST_KINDS,
    USE_OTHER_SUBWORDS,
    CharacterTokenizer,
    PieceTokenizer,
    WordTokenizer,
)
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer, from_sentencepiece, model_from_brief
from rnnlm_cli.text.tokenizers.tokenizer import (
    SEPARATORS,
    WORD_START,
    Tokenizer,
    first_named,
    with_specials,
)

RUN_FILE = "tokenizer.json"
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|!?SIL|[SN][PS]N")  # specials, and Kaldi's SIL, #0, #1...
_IF_COUNTS = "If the numbers are counts, keep only the first column."
# A token, and perhaps its id. The token may be a space if an id follows it.
_LINE = re.compile(r"(?P<token>[^ \t]+| (?=[ \t]\d))(?:[ \t]+(?P<id>\d{1,9}))?")


def load_saved(path: Path) -> Tokenizer:
    try:
        return from_dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from error


def from_dict(saved: dict[str, Any]) -> Tokenizer:
    """From what `as_dict` or `as_brief_dict` gave."""
    fields = dict(saved)
    kind = fields.pop("kind")
    fields["labels"] = Labels.from_saved(fields.pop("label_field", ""), fields.get("labels", {}))
    if kind in LIST_KINDS:
        return LIST_KINDS[kind](**fields)
    if "subwords" in fields:
        fields["model"] = model_from_brief(fields.pop("subwords"), fields["tokens"])
    else:
        fields["model"] = base64.b64decode(fields["model"])
    return SubwordTokenizer(**fields)


def load_outside(path: Path) -> Tokenizer:
    """Whatever `--tokenizer PATH` names, with its ids unchanged."""
    if not path.exists():
        raise InputError(
            f"--tokenizer must be auto, word, char, bpe or an existing path, not '{path}'."
        )
    if path.is_dir():
        if not (path / RUN_FILE).exists():
            raise InputError(f"{path} has no {RUN_FILE}. Name a run, or the tokenizer's file.")
        path = path / RUN_FILE
    if path.suffix == ".model" or re.match(SENTENCEPIECE, first_bytes(path, 200), re.DOTALL):
        try:
            return from_sentencepiece(path.read_bytes(), lowercase=False)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{path} is not a SentencePiece model, or it is damaged.") from error
    text = token_list_text(path)
    if re.match(r'\{\s*"kind":', text):  # how a run's own tokenizer.json begins
        return load_saved(path)
    return _from_list(listed_tokens(path, text, USE_OTHER_SUBWORDS))


def _from_list(tokens: list[str]) -> Tokenizer:
    ordinary = [token for token in tokens if not _NOT_TEXT.fullmatch(token)]
    if any(token.startswith(WORD_START) for token in ordinary):
        return PieceTokenizer(**with_specials(tokens))
    if not all(len(token) == 1 for token in ordinary):
        return WordTokenizer(**with_specials(tokens))
    separator = None if " " in tokens else first_named(tokens, SEPARATORS)
    return CharacterTokenizer(separator=separator, **with_specials(tokens))


def token_list_text(path: Path) -> str:
    """The text of a token list. It is always UTF-8, because --encoding is for the corpus."""
    try:
        text = b"".join(byte_blocks(path)).decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save the token list as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def listed_tokens(path: Path, text: str, remedy: str) -> list[str]:
    """The tokens in the order of their ids. `remedy` is the advice for some other kind of JSON."""
    if path.suffix == ".json" or re.match(r'\{\s*"[^\n]*":', text):
        return in_order(path, by_ids(path, parsed_json(path, text), remedy))
    return in_order(path, _from_lines(path, text))


def in_order(path: Path | str, by_id: dict[int, str]) -> list[str]:
    if not 0 < len(by_id) <= MAX_VOCAB_SIZE:
        raise InputError(f"{path} must list from 1 to {MAX_VOCAB_SIZE:,} tokens.")
    gaps = set(range(len(by_id))) - by_id.keys()
    if gaps:
        raise InputError(
            f"{path} has no token with id {min(gaps)}. Ids must count up from 0. {_IF_COUNTS}"
        )
    return [by_id[id_] for id_ in range(len(by_id))]


def parsed_json(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON.") from error


def by_ids(path: Path | str, ids: Any, remedy: str) -> dict[int, str]:
    """From a vocab.json, which maps each token to its id, or from a plain list."""
    if isinstance(ids, list) and all(isinstance(token, str) for token in ids):
        return dict(enumerate(ids))
    if isinstance(ids, dict) and isinstance(ids.get("model"), dict):
        raise InputError(f"{path} is a Hugging Face tokenizer, which rnnlm cannot run. {remedy}")
    if not isinstance(ids, dict) or not all(isinstance(id_, Integral) for id_ in ids.values()):
        raise InputError(f"{path} does not map tokens to ids. {remedy}")
    if len(set(ids.values())) < len(ids):
        raise InputError(f"{path} gives the same id to several tokens. {remedy}")
    return {id_: token for token, id_ in ids.items()}


def _from_lines(path: Path, text: str) -> dict[int, str]:
    first_score_is_zero = re.match(r"[^\t\n]+\t0\n", text)
    if first_score_is_zero and re.search(r"\t-\d[\d.e+-]*$", text, re.MULTILINE):
        raise InputError(
            f"{path} is a SentencePiece .vocab file, which has scores, not ids. Give the model "
            f"that was made with it: --tokenizer {quoted(path.with_suffix('.model'))}"
        )
    by_id: dict[int, str] = {}
    line_of_token: dict[str, int] = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        line = line.rstrip(" \t")
        if not line:
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{path}, line {line_number}: expected 'token' or 'token id'.")
        token = match["token"]
        id_ = int(match["id"]) if match["id"] else len(by_id)
        if token in line_of_token:
            raise InputError(
                f'{path}: Token "{token}" appears twice, on lines {line_of_token[token]} and '
                f"{line_number}."
            )
        if id_ in by_id:
            raise InputError(
                f"{path}: Id {id_} appears twice, on lines {line_of_token[by_id[id_]]} and "
                f"{line_number}. {_IF_COUNTS}"
            )
        by_id[id_] = token
        line_of_token[token] = line_number
        if len(by_id) > MAX_VOCAB_SIZE:
            break  # `in_order` refuses so long a list
    return by_id
