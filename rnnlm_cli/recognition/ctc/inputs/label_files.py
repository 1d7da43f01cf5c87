"""The files in which recognisers keep their labels. Each reader gives the names in column order."""

import ast
import re
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.text.tokenizers.specials import SEPARATORS, WORD_START
from rnnlm_cli.text.tokenizers.token_lists import (
    by_ids,
    in_order,
    listed_tokens,
    parsed_json,
    token_list_text,
)

# PaddleOCR may add a space to its list of characters. Only the width of the scores can tell.
OPTIONAL_SPACE = "<optional space>"
_FAIRSEQ_SPECIALS = ("<blank>", "<pad>", "</s>", "<unk>")
_REMEDY = "Give a JSON list of the labels, in the order of the columns."
_ADDED_TOKENS = "added_tokens.json"  # Hugging Face keeps the last few labels there
_TOKENIZER_CONFIG = "tokenizer_config.json"


def files_read_for(labels: Path) -> list[Path]:
    return [labels, labels.with_name(_ADDED_TOKENS), labels.with_name(_TOKENIZER_CONFIG)]


def read_labels(path: Path) -> list[str]:
    if path.suffix == ".model" and path.is_file():
        return _from_sentencepiece(path)
    text = token_list_text(path)
    if path.suffix == ".json" or re.match(r'\s*(\{\s*"[^\n]*":|\[\s*"[^\n]*",)', text):
        return _from_json(path, text)
    lines = [line for line in text.split("\n") if line]
    if lines and all(len(line) == 1 for line in lines):
        return [*lines, OPTIONAL_SPACE]
    filled = [line.rstrip(" \t") for line in lines if line.strip(" \t")]
    if filled and re.fullmatch(r"""(['"]).*\1 => \d+""", filled[0]):
        return _from_speechbrain(path, filled)
    if any(re.match(r"#.* [^\d\s-]", line) for line in lines):  # DeepSpeech's has remarks
        labels = [line for line in lines if line[0] != "#" and (line == " " or line.strip(" \t"))]
        return [label.replace("\\#", "#") for label in labels]
    if filled and all(re.fullmatch(r"[^\t]+\t(0|-[\d.e+-]+)", line) for line in filled):
        return [line.split("\t")[0] for line in filled]  # SentencePiece's pieces and scores
    if _has_counts(filled, path.name):
        return [*_FAIRSEQ_SPECIALS, *(line.split(" ")[0] for line in filled)]
    first_fields = {line.split(" ")[0].split("\t")[0].lower() for line in filled}
    if WORD_START not in text and first_fields.isdisjoint(SEPARATORS):
        # Nothing else separates words, so a line of one space is a label, and not an empty line.
        text = re.sub("^ $", "<space>", text, count=1, flags=re.MULTILINE)
    try:
        return listed_tokens(path, text, _REMEDY)
    except InputError as error:
        problem = str(error).partition(" If the numbers")[0]  # that advice is for --tokenizer
        raise InputError(f"{problem} {_REMEDY}") from error


def _from_sentencepiece(path: Path) -> list[str]:
    try:
        pieces = SentencePieceProcessor(model_proto=path.read_bytes())
        return in_order(path, {id_: pieces.id_to_piece(id_) for id_ in range(len(pieces))})
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is not a SentencePiece model. {_REMEDY}") from error


def _has_counts(lines: list[str], name: str) -> bool:
    """fairseq lists `label count`, the commonest first. Ids would all differ and reach 0."""
    if len(lines) < 2 or not all(re.fullmatch(r"\S+ \d{1,18}", line) for line in lines):
        return False
    numbers = [int(line.split(" ")[1]) for line in lines]
    never_rise = numbers == sorted(numbers, reverse=True)
    return (never_rise or name.startswith("dict.")) and sorted(numbers) != list(range(len(numbers)))


def _from_speechbrain(path: Path, lines: list[str]) -> list[str]:
    """Lines of `'a' => 3`, then a line of `=`, and then settings."""
    by_id = {}
    for line in lines:
        if line.startswith("="):
            break
        name, _, id_ = line.rpartition(" => ")
        try:
            by_id[int(id_)] = str(ast.literal_eval(name))
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{path}: expected 'label' => id, not {line!r}. {_REMEDY}") from error
    return in_order(path, by_id)


def _from_json(path: Path, text: str) -> list[str]:
    content = parsed_json(path, text)
    added: Any = {}
    parts = content if isinstance(content, dict) else {}
    is_tokenizer = isinstance(parts.get("model"), dict)
    if not is_tokenizer and set(map(type, parts.values())) == {dict}:  # by language, as in MMS
        content = content[_language(path, list(content))]
    elif path.name == "vocab.json" and path.with_name(_ADDED_TOKENS).is_file():
        added_path = path.with_name(_ADDED_TOKENS)
        added = parsed_json(added_path, token_list_text(added_path))
    try:
        if is_tokenizer:
            added = {token["content"]: token["id"] for token in content.get("added_tokens", [])}
            content = content["model"]["vocab"]
            if isinstance(content, list):
                content = [piece for piece, _score in content]
        by_id = {id_: name for name, id_ in added.items()}
    except (KeyError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} or its list of added tokens does not map labels to ids. {_REMEDY}"
        ) from error
    return in_order(path, by_id | by_ids(path, content, _REMEDY))


def _language(path: Path, languages: list[str]) -> str:
    if len(languages) == 1:
        return languages[0]
    config = path.with_name(_TOKENIZER_CONFIG)
    if config.is_file():
        settings = parsed_json(config, token_list_text(config))
        if isinstance(settings, dict) and settings.get("target_lang") in languages:
            return str(settings["target_lang"])
    raise InputError(
        f"{path} has labels for several languages: {some_of(languages)}. Name the one that was "
        f'recognised in {config}, as in {{"target_lang": "{languages[0]}"}}.'
    )
