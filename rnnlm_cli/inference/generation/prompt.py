"""A prompt as the ids that a model reads, and its continuation as text."""

from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State
from rnnlm_cli.text.normalise import normalise, normalised_lines
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer


@dataclass(frozen=True)
class Sample:
    """A generated text."""

    text: str  # the prompt as typed, and its continuation
    tokens: int  # how many were generated, <eos> included
    log10_prob: float  # the model's own, untempered, of those tokens given the prompt
    ids: tuple[int, ...]


class Prompt:
    def __init__(self, model: LanguageModel, typed: str) -> None:
        self._model, self.typed = model, typed
        tokenizer, text = model.tokenizer, normalise(typed)
        if model.sequence != "line":  # a line end that was typed last counts, spaces do not
            text = "\n".join(normalised_lines(typed))
        self.at_line_start = not text or text.endswith("\n")
        # Only the last sequence of a prompt bears on what follows it, except in a stream.
        texts = text.split("\n\n" if model.sequence == "paragraph" else "\n")
        texts = texts if model.sequence == "stream" else [texts[-1].lstrip("\n")]
        encoded = tokenizer.encode(texts)
        self.inputs: Ids = np.concatenate([[model.start()], encoded.ids[:-1]])
        pieces = [p for text in texts for p in [*tokenizer.split(tokenizer.prepared(text)), ""]]
        unknown = (p.strip() or p for p, oov in zip(pieces, encoded.oov, strict=False) if oov)
        self.unknown = list(dict.fromkeys(unknown))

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
        # The model did not see the prompt's trailing whitespace, and will likely supply its own.
        self._echoed = prompt.typed[-1:].isspace() and not prompt.at_line_start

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
