"""Which tokens may be generated, and which one ends a sample. Sampling and beams share this."""

import functools
import re

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.inference.generation.automaton import DEAD
from rnnlm_cli.inference.generation.pattern import NEVER, Counts, Pattern, Place
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.sequences import MULTILINE
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_pattern = functools.lru_cache(maxsize=1)(Pattern)  # the next prompt often has the same one


class Rules:
    """A sample's place in the pattern travels in a list beside the batch; empty without one."""

    def __init__(self, model: LanguageModel, prompt: Prompt, options: Sampling) -> None:
        tokenizer, self.places = model.tokenizer, []
        by_line = model.sequence == "stream" and options.judges_sequences
        self.final = tokenizer.eos if by_line or model.sequence != "stream" else None
        self.banned = tokenizer.never_predicted + [tokenizer.unk] * (not options.allow_unk)
        if options.judges_sequences:  # a line break inside a line would make it two
            breaks = b"\r" if model.sequence in MULTILINE else b"\r\n"
            spelt = tokenizer.spellings.by_token.items()
            self.banned += [
                t for t, spelling in spelt if spelling.translate(None, breaks) != spelling
            ]
        if options.pattern:
            self._pattern = _pattern(options.pattern, tokenizer, tuple(self.banned))
            state = self._pattern.start(
                prompt.typed.rpartition("\n")[2] if by_line else prompt.typed
            )
            if state == DEAD:
                raise InputError(
                    "No text that begins with this prompt matches --pattern. "
                    "The pattern must match the whole text, with the prompt."
                )
            self.places = [Place(state, shown) for shown in prompt.openings.shown]
        self.first: Floats = prompt.openings.log_probs.copy()  # those that the rules allow
        self.first[:, self.banned] = -np.inf
        if self.places:
            needs = np.where(self.first > -np.inf, self._needs(self.places), NEVER)
            _require_room(int(needs.min()), options, tokenizer)
            self.first[needs >= options.max_tokens] = -np.inf
        elif self.first.max() == -np.inf:
            raise InputError(
                "This model can go on from the prompt only with <unk>. Add --allow-unk."
            )

    def _needs(self, places: list[Place]) -> Counts:
        return np.stack([self._pattern.needs(place) for place in places])

    def ruled_out(self, places: list[Place], tokens_left: int) -> NDArray[np.bool_]:
        """`[batch, vocab]`: the tokens after which no match fits. The next is one of those left."""
        return self._needs(places) >= tokens_left

    def advance(self, places: list[Place], tokens: Ids) -> list[Place]:
        return list(map(self._pattern.advance, places, tokens.tolist())) if places else []


def _require_room(needs: int, options: Sampling, tokenizer: Tokenizer) -> None:
    if needs == NEVER:
        why = _why_no_match(options.pattern, tokenizer)
        raise InputError(f"This model cannot write any text that matches --pattern. {why}")
    if needs >= (max_tokens := options.max_tokens):
        raise InputError(
            f"The shortest match of --pattern takes {needs + 1:,} tokens, and --max-tokens is "
            f"{max_tokens:,}. Raise it."
        )


def _why_no_match(pattern: str, tokenizer: Tokenizer) -> str:
    if "\n" in pattern or "\\n" in pattern:
        return "Only a model of paragraphs or documents can write a line break."
    literals = re.sub(r"\\.|\{.*?\}|\(\?\w+|[][.^$*+?()|:\s-]", "", pattern)
    known = "".join(tokenizer.tokens)
    if "<0x00>" not in known and (lacking := sorted(set(literals).difference(known))):
        return f"Its vocabulary does not have {some_of(list(map(repr, lacking)))}."
    return "Its vocabulary may lack a word of the pattern."
