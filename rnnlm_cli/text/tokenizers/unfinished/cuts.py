"""Where a text can be cut, so that its two parts have the same tokens as the whole of it."""

import re
import unicodedata

from rnnlm_cli.text.normalise import UNSPACED
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.unfinished.prompts import MOST_OPEN_BYTES

_LOOK_BACK = 400  # characters
# Each of these matches the character before a cut.
_END_OF_WORD = r"[^\s\ufeff](?=[ \n])"
_BEFORE_SAME_SCRIPT = f"(?:[!-~](?=[!-~])|[{UNSPACED}](?=[{UNSPACED}]))"
_FAR_FROM_END_OF_WORD = rf"(?=\S{{{2 * MOST_OPEN_BYTES}}})"  # so never inside a prompt's open end


class CutFinder:
    """The texts here are as they were typed: not normalised, and not prepared."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        pattern = _END_OF_WORD
        if tokenizer.kind in ("char", "bpe"):  # these can also be cut inside a very long word
            pattern += f"|{_BEFORE_SAME_SCRIPT}{_FAR_FROM_END_OF_WORD}"
        self._before_cut = re.compile(pattern)

    def last_cut(self, text: str, after: int) -> int | None:
        """The last safe place beyond `text[:after]`. No later text changes a token before it."""
        first = max(after, len(text) - _LOOK_BACK)
        cuts = [match.end() for match in self._before_cut.finditer(text, first)]
        for cut in reversed(cuts):
            if self._may_be_parted(text[cut - 1 : cut + 1]):
                return cut
        return None

    def _may_be_parted(self, pair: str) -> bool:
        """Not if the two characters may be in one token, in one letter, or in <s> or </s>."""
        pair = self._tokenizer.prepared(pair)
        in_one_token = self._tokenizer.kind == "bpe" and pair in self._tokenizer.pairs_in_tokens
        return not (in_one_token or unicodedata.combining(pair[-1]) or ">" in pair)
