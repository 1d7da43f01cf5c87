"""The tokens of a text that may go on. Nothing here knows a model.

More text can change the last tokens of a text: "un" is one token, but "under" may be another. So
an unfinished text is split into its *final* tokens, which no later text changes, and its *open
end*. There are two ways to do that:

- If a search supplies the rest of the text, a `Splitter` tokenizes the open end again each time.
- If the model is to write the rest, `split_prompt` leaves the last word as bytes that the next
  tokens must agree with. After "unbel", the model may then write " unbelievable" as one token.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.normalise import UNSPACED, is_unspaced
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Encoded, Tokenizer

OPEN_CHARACTERS = 12  # later text is taken to change no token that lies further back
_CUTS_TO_TRY = 2 * OPEN_CHARACTERS
_EARLIER_TEXT = "\U0010fffd"  # stands for the text before: no token joins it with what follows
_COMMON_CHARACTERS = 60
_MOST_OPEN_BYTES = 48  # in a longer word of a prompt, the earlier tokens are final
_LOOK_BACK = 400  # characters
# Each of these matches the character before a cut in a prompt.
_END_OF_WORD = r"[^\s\ufeff](?=[ \n])"
_BEFORE_SAME_SCRIPT = f"(?:[!-~](?=[!-~])|[{UNSPACED}](?=[{UNSPACED}]))"
_FAR_FROM_END_OF_WORD = rf"(?=\S{{{2 * _MOST_OPEN_BYTES}}})"  # so never inside the open end


def reads_spaces(tokenizer: Tokenizer) -> bool:
    """Whether the tokenizer is for texts that have spaces between their words."""
    if tokenizer.tokens_are_words:
        return True
    if tokenizer.kind == "bpe" and tokenizer.is_learnt:
        return tokenizer.marks_line_start
    spellings = list(tokenizer.spellings.by_token.values())
    if tokenizer.tokens_are_characters:
        if b" " not in spellings:
            return False
        if tokenizer.is_learnt:  # the commonest come first, and the rest may be strays
            spellings = spellings[:_COMMON_CHARACTERS]
    return not is_unspaced("".join(spelling.decode(errors="ignore") for spelling in spellings))


class Split(NamedTuple):
    final: list[int]  # the tokens that later text cannot change
    open_text: str  # the text after them
    open_tokens: list[int]  # the tokens of that text, if nothing more comes


class Splitter:
    """For a text that grows by words or by letters, at a cost that does not grow with the text.

    A text is `at_start` if it begins its line. Otherwise it goes on from final tokens.
    """

    def __init__(
        self, tokenizer: Tokenizer, spaced: bool, prepare: Callable[[str], str] = str
    ) -> None:
        """`spaced` says whether spaces separate the words. `prepare` is applied to every text."""
        self._tokenizer = tokenizer
        self._prepare = prepare
        self._earlier_token_count = len(tokenizer.look_up([_EARLIER_TEXT])[0])
        self.spaced = spaced
        # Whether no token reaches from one word into the next.
        self.words_end_tokens = spaced or tokenizer.tokens_are_characters

    def split(self, text: str, at_start: bool) -> Split:
        """Cut between two tokens, at least `OPEN_CHARACTERS` before the end of the text.

        The text after the cut must keep its tokens. Without such a cut, all of it stays open.
        """
        tokens = self.tokens(text, at_start)
        latest_cut = len(text) - OPEN_CHARACTERS
        for cut in range(latest_cut, max(0, latest_cut - _CUTS_TO_TRY), -1):
            open_tokens = self.tokens(text[cut:], at_start=False)
            final_count = len(tokens) - len(open_tokens)
            if open_tokens and final_count > 0 and tokens[final_count:] == open_tokens:
                return Split(tokens[:final_count], text[cut:], open_tokens)
        return Split([], text, tokens)

    def tokens(self, text: str, at_start: bool) -> list[int]:
        """The tokens of a text, if nothing more comes."""
        text = self._prepare(text)
        if at_start or self._tokenizer.tokens_are_words:
            tokens = self._tokenizer.look_up([text])[0]
        else:
            tokens = self._after_earlier_text(text)
        if MISSING not in tokens:
            return tokens
        return [self._tokenizer.unk if token == MISSING else token for token in tokens]

    def unknown_pieces(self, text: str, at_start: bool = True) -> list[str]:
        """Unless the text is `at_start`, they begin with the stand-in for the earlier text."""
        text = self._prepare(text)
        return self._tokenizer.unknown_pieces(text if at_start else _EARLIER_TEXT + text)

    def _after_earlier_text(self, text: str) -> list[int]:
        """Alone, the text would be tokenized as if it began a line, and so a word."""
        look_up = self._tokenizer.look_up
        tokens = look_up([_EARLIER_TEXT + text])[0]
        skipped = self._earlier_token_count
        if tokens[skipped - 1] == MISSING and text[:1].strip():
            # SentencePiece makes one token of unknown characters that follow each other.
            shares_that_token = len(look_up([_EARLIER_TEXT + text[0]])[0]) == skipped
            if shares_that_token:
                skipped -= 1
        return tokens[skipped:]


class PromptSplit(NamedTuple):
    final: Ids  # with an <eos> after each sequence but the last
    open_end: bytes
    implied_space: bytes  # the space that the next token begins with, if the text needs none
    unknown: list[str]  # the words or characters that are <unk> in `final`


def split_prompt(
    tokenizer: Tokenizer, sequences: list[str], opens_word: bool, skip_first: bool = False
) -> PromptSplit:
    """Tokenize normalised sequences, of which the last is unfinished.

    With `opens_word`, a last word stays open if it is unknown or is written in subwords.
    With `skip_first`, the first character only shows what the text follows, and gives no tokens.
    """
    last = sequences[-1]
    open_end = b""
    implied_space = b""
    is_after_word = tokenizer.tokens_are_words and last[-1:].isspace()
    any_token_may_follow = is_after_word or not last or last.endswith("\n")
    if not any_token_may_follow:
        last, open_end = _split_off_space(tokenizer, last)
    elif tokenizer.marks_line_start:
        implied_space = b" "

    sequences = [*sequences[:-1], last]
    encoded = tokenizer.encode(sequences)
    first = len(tokenizer.encode([sequences[0][0]]).ids) - 1 if skip_first else 0
    stop = len(encoded.ids) - 1  # the last sequence has not reached its <eos>
    if opens_word and not any_token_may_follow:
        if tokenizer.kind == "bpe":
            stop, open_end = _open_subwords(tokenizer, encoded.ids, first, stop, open_end)
        elif not tokenizer.tokens_are_characters and not open_end and stop > first:
            stop, open_end = _open_last_word(tokenizer, last, encoded, first)
    unknown = _unknown_pieces(tokenizer, sequences, encoded, first, stop)
    return PromptSplit(encoded.ids[first:stop], open_end, implied_space, unknown)


def _split_off_space(tokenizer: Tokenizer, text: str) -> tuple[str, bytes]:
    """A space at the end of the text is open, because it belongs to the token of the next word."""
    if tokenizer.tokens_are_characters:  # here a space is a token of its own, if it is known at all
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
    while stop > first and len(open_end) < _MOST_OPEN_BYTES:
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
    tokenizer: Tokenizer, text: str, encoded: Encoded, first: int
) -> tuple[int, bytes]:
    """For a list of words or pieces, in which the word may be <unk> and so have no spelling.

    Returns where the final tokens stop, and the open end.
    """
    stop = len(encoded.ids) - 1
    has_tokens = encoded.lengths[-1] > 1
    word = tokenizer.prepared(text.split()[-1]) if has_tokens else ""
    if not word:  # also if it was <s> or </s>
        return stop, b""
    word_start = stop - len(tokenizer.look_up([word])[0])
    is_known_word = tokenizer.tokens_are_words and not encoded.oov[word_start]
    spelling = f" {word}".encode(errors="replace")
    if is_known_word or not tokenizer.spellings.can_begin_with(spelling):
        return stop, b""
    if tokenizer.kind == "piece" and len(spelling) > _MOST_OPEN_BYTES:
        return _open_subwords(tokenizer, encoded.ids, first, stop, b"")
    return word_start, spelling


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


def last_cut(tokenizer: Tokenizer, typed: str, after: int) -> int | None:
    """The last place beyond `typed[:after]` where a prompt can be cut and read in two parts.

    The text is as it was typed, and not normalised. No later key changes a token before the cut.
    """
    pattern = _END_OF_WORD
    if tokenizer.kind in ("char", "bpe"):  # these can also be cut inside a very long word
        pattern += f"|{_BEFORE_SAME_SCRIPT}{_FAR_FROM_END_OF_WORD}"
    matches = re.compile(pattern).finditer(typed, max(after, len(typed) - _LOOK_BACK))
    for cut in reversed([match.end() for match in matches]):
        # The two characters must not be in one token, in one letter, or in <s> or </s>.
        pair = tokenizer.prepared(typed[cut - 1 : cut + 1])
        in_one_token = tokenizer.kind == "bpe" and pair in tokenizer.pairs_in_tokens
        if not (in_one_token or unicodedata.combining(pair[-1]) or ">" in pair):
            return cut
    return None
