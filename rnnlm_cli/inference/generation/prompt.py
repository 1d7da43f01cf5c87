"""A prompt as the ids that a model reads, and its continuation as text."""

import itertools
from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State
from rnnlm_cli.text.normalise import normalised_prompt
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer


@dataclass(frozen=True)
class Sample:
    """A generated text."""

    text: str  # the prompt as typed, and its continuation
    tokens: int  # how many were generated, <eos> included
    log10_prob: float  # the model's own, untempered, of those tokens given the prompt
    ids: tuple[int, ...]


class Prompt:
    """Only the last sequence of a prompt bears on what follows it, except in a stream."""

    def __init__(self, model: LanguageModel, typed: str) -> None:
        self._model, self.typed, tokenizer = model, typed, model.tokenizer
        text = normalised_prompt(typed)
        self.at_line_start = not text.rpartition("\n")[2]
        self.ruled_out: list[int] = []  # as the first token after it
        if tokenizer.kind == "char" and text.endswith(" ") and tokenizer.encode([" "]).oov.any():
            text = text.rstrip(" ")  # this model knows no spaces
        elif tokenizer.kind in ("bpe", "piece") and text.endswith(" "):
            # A subword begins with its space, so the one typed last belongs to the next token.
            self.ruled_out = tokenizer.without_leading_space
            text = text[:-1]
        # Whether the model is likely to supply a space that the prompt already shows.
        self.owes_space = typed[-1:].isspace() and not self.at_line_start
        self.owes_space &= tokenizer.kind != "char" or not text[-1:].isspace()
        texts = text.split("\n\n" if model.sequence == "paragraph" else "\n")
        if model.sequence != "stream":
            if any(texts[:-1]):
                warn(
                    f"This model reads each {model.sequence} on its own, so it sees only the last "
                    f"{model.sequence} of the prompt."
                )
            texts = [texts[-1].lstrip("\n")]
        encoded = tokenizer.encode(texts)
        self.inputs: Ids = np.concatenate([[model.start()], encoded.ids[:-1]])
        lacking = map(tokenizer.pieces_lacking, texts, encoded.rows(encoded.oov))
        if unknown := list(map(repr, dict.fromkeys(itertools.chain.from_iterable(lacking)))):
            warn(f"Not in the vocabulary, so read as <unk>: {some_of(unknown)}")

    def read(self) -> tuple[Floats, State]:
        """The `[1, vocab]` logits and the state after the prompt."""
        return self._model.predict(self.inputs[:, None], None)


class Continuation:
    """Spells out the tokens that follow a prompt."""

    def __init__(self, model: LanguageModel, prompt: Prompt) -> None:
        self.ids: list[int] = []
        self.parts = [prompt.typed]
        self._final = None if model.sequence == "stream" else model.tokenizer.eos
        self._detokenizer = Detokenizer(model.tokenizer, at_line_start=prompt.at_line_start)
        self._echoed = prompt.owes_space

    @property
    def ended(self) -> bool:
        return self.ids[-1:] == [self._final]

    def push(self, token: int) -> None:
        self.ids.append(token)
        text = "" if token == self._final else self._detokenizer.push(token)
        if self._echoed and text:
            text, self._echoed = text.removeprefix(" "), False
        self.parts.append(text)

    def sample(self, log_prob: float) -> Sample:
        log10_prob = float(log_prob / np.log(10))
        return Sample("".join(self.parts), len(self.ids), log10_prob, tuple(self.ids))
