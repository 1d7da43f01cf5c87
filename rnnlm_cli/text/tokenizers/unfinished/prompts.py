"""The tokens of a prompt.

A prompt may stop inside a token: after "unbel", a model would have written " unbelievable" as
one. So the last word stays open, as bytes that the next tokens must agree with.
"""

from typing import Literal, NamedTuple

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

MOST_OPEN_BYTES = 48  # in a longer word, the earlier tokens are final
# Which last word stays open: none; one that is unknown or is written in subwords; or any word.
OpenWord = Literal["none", "subwords", "any"]


class PromptSplit(NamedTuple):
    final: Ids  # with an <eos> after each sequence but the last
    open_end: bytes
    implied_space: bytes  # the space that the next token begins with, if the text needs none
    ends_in_unknown: bool  # no tokens spell a word that begins as the last word does
    unknown: list[str]  # the words or characters that are <unk> in `final`


def split_prompt(
    tokenizer: Tokenizer, sequences: list[str], open_word: OpenWord, skip_first: bool = False
) -> PromptSplit:
    """Tokenize normalised sequences, of which the last is unfinished.

    With `skip_first`, the first character only shows what the text follows, and gives no tokens.
    """
    last = sequences[-1]
    open_end = b""
    implied_space = b""
    between_words = _is_between_words(tokenizer, last, open_word)
    if not between_words:
        last, open_end = _split_off_space(tokenizer, last)
    elif tokenizer.marks_line_start:
        implied_space = b" "

    sequences = [*sequences[:-1], last]
    encoded = tokenizer.encode(sequences)
    first = len(tokenizer.encode([sequences[0][0]]).ids) - 1 if skip_first else 0
    stop = len(encoded.ids) - 1  # the last sequence has not reached its <eos>
    ends_in_unknown = False
    if open_word != "none" and not between_words:
        if tokenizer.kind == "bpe":
            stop, open_end = _open_subwords(tokenizer, encoded.ids, first, stop, open_end)
        elif tokenizer.kind != "char" and not open_end and stop > first:
            stop, open_end, ends_in_unknown = _open_last_word(
                tokenizer, last, encoded, first, open_word
            )
    unknown = _unknown_pieces(tokenizer, sequences, encoded, first, stop)
    return PromptSplit(encoded.ids[first:stop], open_end, implied_space, ends_in_unknown, unknown)


def _is_between_words(tokenizer: Tokenizer, text: str, open_word: OpenWord) -> bool:
    """Whether nothing is open, so that any token may come next."""
    if not text or text.endswith("\n"):
        return True
    return tokenizer.kind == "word" and open_word != "any" and text[-1].isspace()


def _split_off_space(tokenizer: Tokenizer, text: str) -> tuple[str, bytes]:
    """A space at the end of the text is open, because it belongs to the token of the next word."""
    if tokenizer.kind == "char":  # here a space is a token of its own, if it is known at all
        if text.endswith(" ") and tokenizer.encode([" "]).oov.any():
            return text.rstrip(" "), b""
        return text, b""
    if tokenizer.writes_space_in_bytes:  # so no word's token begins with one
        return text, b""
    # `bpe` loses nothing, so to it a tab is not a space.
    ends_in_space = text.endswith(" ") if tokenizer.kind == "bpe" else text[-1].isspace()
    if ends_in_space:
        return text[:-1], b" "
    return text, b""


def _open_subwords(
    tokenizer: Tokenizer, ids: Ids, first: int, stop: int, open_end: bytes
) -> tuple[int, bytes]:
    """Move tokens from `ids[first:stop]` to the open end: the last word, and spaces before it."""
    while stop > first and len(open_end) < MOST_OPEN_BYTES:
        spelling = tokenizer.spellings.by_token.get(int(ids[stop - 1]))
        if spelling is None or spelling.endswith(b"\n"):
            break
        is_of_earlier_word = open_end.startswith(b" ") and spelling.strip(b" ") != b""
        if is_of_earlier_word:
            break
        open_end = spelling + open_end
        stop -= 1
    return stop, open_end


def _open_last_word(
    tokenizer: Tokenizer, text: str, encoded: Encoded, first: int, open_word: OpenWord
) -> tuple[int, bytes, bool]:
    """For a list of words or pieces, in which the word may be <unk> and so have no spelling.

    Returns where the final tokens stop, the open end, and whether the word must stay unknown.
    """
    stop = len(encoded.ids) - 1
    has_tokens = encoded.lengths[-1] > 1
    word = tokenizer.prepared(text.split()[-1]) if has_tokens else ""
    if not word:  # also if it was <s> or </s>
        return stop, b"", False
    word_start = stop - len(tokenizer.look_up([word])[0])
    is_known_word = tokenizer.kind == "word" and not encoded.oov[word_start]
    if is_known_word and open_word != "any":
        return stop, b"", False
    spelling = f" {word}".encode(errors="replace")
    if not tokenizer.spellings.can_begin_with(spelling):
        return stop, b"", True
    if tokenizer.kind == "piece" and len(spelling) > MOST_OPEN_BYTES:
        stop, open_end = _open_subwords(tokenizer, encoded.ids, first, stop, b"")
        return stop, open_end, False
    return word_start, spelling, False


def _unknown_pieces(
    tokenizer: Tokenizer, sequences: list[str], encoded: Encoded, first: int, stop: int
) -> list[str]:
    oov = encoded.oov.copy()
    oov[:first] = False
    oov[stop:] = False
    if not oov.any():
        return []
    pieces = []
    for sequence, sequence_oov in zip(sequences, encoded.rows(oov), strict=True):
        pieces += tokenizer.pieces_lacking(sequence, sequence_oov)
    return list(dict.fromkeys(pieces))
