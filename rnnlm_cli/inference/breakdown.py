"""A scored text, token by token and word by word."""

import itertools
import math
from typing import Any

from rnnlm_cli.inference.score import Scored
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer, prepared


def token_rows(scored: Scored, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Each token's surprisal and entropy in bits, its text, and which word it belongs to."""
    pieces = [piece for text in scored.sequences for piece in _pieces(text, tokenizer)]
    rows, word, word_is_open = [], 0, False
    for index, (token, (piece, text)) in enumerate(zip(scored.ids.tolist(), pieces, strict=False)):
        # A space counts towards the word after it, and so does a token that is only a space.
        after_end = index and scored.ids[index - 1] == tokenizer.eos
        if not word or after_end or (piece[:1].isspace() and word_is_open):
            word += 1
        word_is_open = bool(piece.strip()) or (word_is_open and not piece)
        entropy = None if scored.entropies is None else float(scored.entropies[index]) / math.log(2)
        name = {tokenizer.eos: "<eos>", tokenizer.unk: "<unk>"}.get(token, tokenizer.tokens[token])
        row = {"token_id": index + 1, "token": name}
        row |= {"surprisal": -float(scored.log_probs[index]) / math.log(2), "entropy": entropy}
        rows.append(row | {"text": text, "word_id": word, "oov": int(scored.oov[index])})
    return rows


def _pieces(sequence: str, tokenizer: Tokenizer) -> list[tuple[str, str]]:
    """Each token's characters, and their letters as typed, where lower-casing kept their number."""
    read, typed = tokenizer.prepared(sequence), prepared(sequence, tokenizer.kind, lowercase=False)
    letters = iter("".join((typed if len(typed) == len(read) else read).split()))
    return [
        *(
            (p, "".join(next(letters, c) for c in p if not c.isspace()))
            for p in tokenizer.split(read)
        ),
        (" <eos>", ""),
    ]


def word_rows(scored: Scored, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Tokens summed into whitespace-separated words. <eos> keeps a row, so the rows add up."""
    rows = []
    for word, group in itertools.groupby(token_rows(scored, tokenizer), lambda row: row["word_id"]):
        tokens = list(group)
        text = "".join(token["text"] for token in tokens)
        # A line end within a paragraph is a token with no letters.
        row = {
            "word_id": word,
            "word": text or ("<eos>" if tokens[-1]["token"] == "<eos>" else "\n"),
        }
        row |= {"surprisal": sum(token["surprisal"] for token in tokens), "tokens": len(tokens)}
        rows.append(row | {"oov": max(token["oov"] for token in tokens)})
    return rows
