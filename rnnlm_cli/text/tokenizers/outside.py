"""Tokenizers made elsewhere: a run's own, a SentencePiece model or a token list."""

import re
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.readers import SENTENCEPIECE
from rnnlm_cli.text.tokenizers.saved import RUN_FILE, load_saved
from rnnlm_cli.text.tokenizers.specials import SEPARATORS, WORD_START, first_named, with_specials
from rnnlm_cli.text.tokenizers.subword import from_sentencepiece
from rnnlm_cli.text.tokenizers.token_lists import listed_tokens, token_list_text
from rnnlm_cli.text.tokenizers.tokenizer import ListTokenizer, Tokenizer

_OTHER_SUBWORDS = {
    "WordPiece tokens, marked with ##": r"##\w+",
    "subwords marked with @@": r".+@@",
    "byte-level subwords, marked with Ġ": r"Ġ.+",
}
_NOT_TEXT = re.compile(r"<.+>|\[.+\]|#\d+|!?SIL|[SN][PS]N")  # specials, and Kaldi's SIL, #0, #1...
_REMEDY = "Give a SentencePiece model, or learn subwords with --tokenizer bpe."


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
    try:
        with path.open("rb") as file:
            opening = file.read(200)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if path.suffix == ".model" or re.match(SENTENCEPIECE, opening, re.DOTALL):
        try:
            return from_sentencepiece(path.read_bytes(), lowercase=False)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{path} is not a SentencePiece model, or it is damaged.") from error
    text = token_list_text(path)
    if re.match(r'\{\s*"kind":', text):  # how a run's own tokenizer.json begins
        return load_saved(path)
    return _from_list(listed_tokens(path, text, _REMEDY))


def _from_list(tokens: list[str]) -> Tokenizer:
    kind = _list_kind(tokens)
    lacks_space = kind == "char" and " " not in tokens
    separator = first_named(tokens, SEPARATORS) if lacks_space else None
    return ListTokenizer(kind=kind, separator=separator, **with_specials(tokens))


def require_cut_text(tokenizer: Tokenizer, sample: str) -> None:
    """A list of subwords that we cannot cut words into suits only text that is cut already."""
    if tokenizer.kind != "word":
        return
    for description, pattern in _OTHER_SUBWORDS.items():
        marked = {token for token in tokenizer.tokens if re.fullmatch(pattern, token)}
        if len(marked) > len(tokenizer) / 20 and marked.isdisjoint(sample.split()):
            raise InputError(
                f"--tokenizer lists {description}. rnnlm does not cut words in that way, and this "
                f"text is not already cut into them. {_REMEDY}"
            )


def _list_kind(tokens: list[str]) -> str:
    ordinary = [token for token in tokens if not _NOT_TEXT.fullmatch(token)]
    if any(token.startswith(WORD_START) for token in ordinary):
        return "piece"
    return "char" if all(len(token) == 1 for token in ordinary) else "word"
