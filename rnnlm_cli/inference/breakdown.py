"""A scored text, token by token and word by word."""

import itertools
import math
from typing import Any

from rnnlm_cli.inference.score import Scored
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


def token_rows(scored: Scored, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Each token's surprisal and entropy in bits, its text, and which word it belongs to."""
    pieces = []
    for sequence in scored.sequences:
        pieces += _pieces(sequence, tokenizer)
    special_names = {tokenizer.eos: "<eos>", tokenizer.unk: "<unk>"}
    rows = []
    word_id = 0
    at_sequence_start = True
    word_is_open = False
    for index, token in enumerate(scored.ids.tolist()):
        _, letters = pieces[index]
        last_byte = index
        while not pieces[last_byte][0]:  # a character in several tokens appears with the last
            last_byte += 1
        piece, _ = pieces[last_byte]
        # A space counts towards the word after it, and so does a token that is only a space.
        if at_sequence_start or (word_is_open and piece[0].isspace()):
            word_id += 1
        at_sequence_start = token == tokenizer.eos
        word_is_open = not piece.isspace()
        entropy = None if scored.entropies is None else float(scored.entropies[index]) / math.log(2)
        rows.append(
            {
                "token_id": index + 1,
                "token": special_names.get(token, tokenizer.tokens[token]),
                "surprisal": -float(scored.log_probs[index]) / math.log(2),
                "entropy": entropy,
                "text": letters,
                "word_id": word_id,
                "oov": int(scored.oov[index]),
            }
        )
    return rows


def _pieces(sequence: str, tokenizer: Tokenizer) -> list[tuple[str, str]]:
    """Each token's characters, and their letters as typed, where lower-casing kept their number."""
    as_read = tokenizer.prepared(sequence)
    as_typed = tokenizer.without_markers(sequence)
    shown = as_typed if len(as_typed) == len(as_read) else as_read
    typed_letters = iter("".join(shown.split()))
    pieces = []
    for piece in tokenizer.split(as_read):
        letters = [next(typed_letters, letter) for letter in piece if not letter.isspace()]
        pieces.append((piece, "".join(letters)))
    return [*pieces, (" <eos>", "")]


def word_rows(scored: Scored, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Tokens summed into whitespace-separated words. <eos> keeps a row, so the rows add up."""
    rows = []
    by_word = itertools.groupby(token_rows(scored, tokenizer), key=lambda row: row["word_id"])
    for word_id, group in by_word:
        tokens = list(group)
        word = "".join(token["text"] for token in tokens)
        if not word:  # a line end within a paragraph is also a token with no letters
            word = "<eos>" if tokens[-1]["token"] == "<eos>" else "\n"
        rows.append(
            {
                "word_id": word_id,
                "word": word,
                "surprisal": sum(token["surprisal"] for token in tokens),
                "tokens": len(tokens),
                "oov": max(token["oov"] for token in tokens),
            }
        )
    return rows
