"""Which tokens may be generated, and which one ends a sample. Sampling and beams share this."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling

if TYPE_CHECKING:
    from rnnlm_cli.inference.generation.pattern import Pattern, Place


class Constraints:
    """Each sample's place in the pattern travels in a list beside the batch.

    Without a pattern, that list is empty.
    """

    def __init__(self, model: LanguageModel, prompt: Prompt, options: Sampling) -> None:
        ends = model.mode.restarts or options.judges_sequences
        self.end_token = model.tokenizer.eos if ends else None
        self.banned = _banned_tokens(model, options)
        # `prompt.openings.log_probs`, with -inf for what is ruled out.
        self.first_log_probs: Floats = prompt.openings.log_probs.copy()
        self.first_log_probs[:, self.banned] = -np.inf
        self.first_places: list[Place] = []
        self._pattern: Pattern
        if options.pattern:
            self._begin_pattern(model, prompt, options)
        elif self.first_log_probs.max() == -np.inf:
            raise InputError(
                "This model can go on from the prompt only with <unk>. Add --allow-unk."
            )

    def _begin_pattern(self, model: LanguageModel, prompt: Prompt, options: Sampling) -> None:
        # Patterns rest on a private module of Python. If that changes, only they should break.
        from rnnlm_cli.inference.generation.pattern import cached_pattern

        self._pattern = cached_pattern(options.pattern, model.tokenizer, tuple(self.banned))
        text = prompt.typed
        if not model.mode.restarts:  # the pattern is for one line
            text = text.rpartition("\n")[2]
        self.first_places = self._pattern.places_after(text, prompt.openings.shown)
        needed = self._pattern.tokens_needed(self.first_places)
        self._pattern.require_room(needed[self.first_log_probs > -np.inf], options.max_tokens)
        self.first_log_probs[needed >= options.max_tokens] = -np.inf

    def select(self, places: "list[Place]", columns: Ids) -> "list[Place]":
        """The places of those columns of the batch."""
        if not places:
            return []
        return [places[column] for column in columns]

    def advance(self, places: "list[Place]", tokens: Ids) -> "list[Place]":
        if not places:
            return []
        return list(map(self._pattern.advance, places, tokens.tolist()))

    def ruled_out(self, places: "list[Place]", tokens_left: int) -> NDArray[np.bool_]:
        """`[batch, vocab]`: the tokens after which no match fits. The next is one of those left."""
        return self._pattern.tokens_needed(places) >= tokens_left


def _banned_tokens(model: LanguageModel, options: Sampling) -> list[int]:
    tokenizer = model.tokenizer
    banned = list(tokenizer.never_predicted)
    if not options.allow_unk:
        banned.append(tokenizer.unk)
    if options.judges_sequences:  # a line break inside a line would make it two
        is_one_line = not model.mode.is_multiline
        for token, spelling in tokenizer.spellings.by_token.items():
            if b"\r" in spelling or (is_one_line and b"\n" in spelling):
                banned.append(token)
    return banned
