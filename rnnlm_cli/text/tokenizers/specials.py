"""The special tokens, and the names that other tools give them."""

import re
from collections.abc import Iterable
from typing import Any

SPECIALS = ("<unk>", "<bos>", "<eos>")
UNKNOWN_WORDS = ("<unk>", "<UNK>")  # how a text writes its own, as KenLM reads it
WORD_START = "\u2581"  # how SentencePiece writes a space
SEPARATORS = ("<space>", "[space]", "|", "<sp>")  # how a list of characters writes one
_USUAL_NAMES = {
    "unk": ("<unk>", "[unk]"),
    "bos": ("<bos>", "<s>", "<sos>", "<sos/eos>"),
    "eos": ("<eos>", "</s>", "<sos/eos>"),
}
_PADDING_NAMES = ("<pad>", "[pad]", "<blk>", "<blank>", "[blank]", "<eps>", "<epsilon>")


def first_named(tokens: Iterable[str], names: Iterable[str]) -> int | None:
    """The id of the token that has the earliest of the names, in any letter case."""
    lowered = [token.lower() for token in tokens]
    return next((lowered.index(name) for name in names if name in lowered), None)


def with_specials(tokens: list[str], declared: dict[str, int] | None = None) -> dict[str, Any]:
    """The fields `tokens`, `unk`, `bos`, `eos` and `padding` of a tokenizer with those tokens.

    A special token that is not `declared` is found by its usual names, or else appended.
    """
    tokens = list(tokens)
    declared = declared or {}
    ids_by_name = {token.lower(): id_ for id_, token in enumerate(tokens) if token[:1] in "<["}
    special_ids = {}
    for role, names in _USUAL_NAMES.items():
        found = [ids_by_name[name] for name in names if name in ids_by_name]
        if role in declared:
            special_ids[role] = declared[role]
        elif found:
            special_ids[role] = found[0]
        else:
            special_ids[role] = len(tokens)
            tokens.append(names[0])

    padding = {ids_by_name[name] for name in _PADDING_NAMES if name in ids_by_name}
    if "pad" in declared:
        padding.add(declared["pad"])
    if "#0" in tokens or ("<eps>" in tokens and "#1" in tokens):  # Kaldi's disambiguation symbols
        padding |= {id_ for id_, token in enumerate(tokens) if re.fullmatch(r"#\d+", token)}
    padding -= set(special_ids.values())
    return {"tokens": tokens, "padding": sorted(padding), **special_ids}
