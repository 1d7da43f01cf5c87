"""The special tokens, and the names that other tools give them."""

import re
from typing import Any

SPECIALS = ("<unk>", "<bos>", "<eos>")
UNKNOWN_WORDS = ("<unk>", "<UNK>")  # how a text writes its own, as KenLM reads it
WORD_START = "\u2581"  # how SentencePiece writes a space
SEPARATORS = ("<space>", "[space]", "|", "<sp>")  # how a list of characters writes one
_NAMES = {
    "unk": ("<unk>", "[unk]"),
    "bos": ("<bos>", "<s>", "<sos>", "<sos/eos>"),
    "eos": ("<eos>", "</s>", "<sos/eos>"),
}
_PADDING = ("<pad>", "[pad]", "<blk>", "<blank>", "[blank]", "<eps>", "<epsilon>")


def with_specials(tokens: list[str], declared: dict[str, int] | None = None) -> dict[str, Any]:
    """A tokenizer's fields: each special found by its usual names, or else appended."""
    tokens, ids = list(tokens), dict(declared or {})
    known = {token.lower(): id_ for id_, token in enumerate(tokens) if token[:1] in "<["}
    for role, names in _NAMES.items():
        ids.setdefault(role, next((known[name] for name in names if name in known), len(tokens)))
        if ids[role] == len(tokens):
            tokens.append(names[0])
    padding = {known[name] for name in _PADDING if name in known} | {ids.pop("pad", ids["bos"])}
    if "#0" in tokens or {"<eps>", "#1"} <= set(tokens):  # Kaldi's disambiguation symbols
        padding |= {id_ for id_, token in enumerate(tokens) if re.fullmatch(r"#\d+", token)}
    return {"tokens": tokens, "padding": sorted(padding - set(ids.values())), **ids}
