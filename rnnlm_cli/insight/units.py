"""Hidden units that follow something which a person can name, and how long the units remember."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.inference.probing import read_through
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer, Encoded, Tokenizer

TEXT_TOKENS = 16_000  # that are worth reading
_CLOSE = 0.5  # a correlation from which a unit is said to follow something
_FEWEST_CHANGES = 6  # of a property, in each half of the text. Fewer can be followed by chance
_QUOTES = '"“„«»「『'
_CLOSING_QUOTES = "”」』"
_OPENING_BRACKETS = "([{（【《"
_CLOSING_BRACKETS = ")]}）】》"
_SENTENCE_ENDS = ".?!。？！"
_PROPERTIES = (
    "being inside quotation marks",
    "being inside brackets",
    "the position in the line",
    "the position in the sentence",
    "the position in the word",
)


class Unit(NamedTuple):
    follows: str
    layer: int  # from 0, as in `Model.hidden_states`
    number: int
    correlation: float  # on text that did not help to choose it
    values: list[float]  # after each token of the passage
    shades: list[float]  # the same from -1 to 1, by how far each is from its usual value

    @property
    def is_close(self) -> bool:
        return round(abs(self.correlation), 2) >= _CLOSE  # as it is shown


class Units(NamedTuple):
    best: list[Unit]  # one for each property that the text has; the closest first
    half_lives: list[float]  # in tokens, in rising order. An Elman cell has none
    tokens: int  # that they were measured on

    @property
    def untested(self) -> list[str]:
        return [name for name in _PROPERTIES if all(unit.follows != name for unit in self.best)]


def examine_units(model: RecurrentModel, text: Encoded, passage: Encoded) -> Units:
    """A unit is chosen on the first half of `text`, and judged on the second."""
    trace = read_through(model, text)
    h = trace.h.reshape(len(trace.h), -1)
    in_passage = read_through(model, passage).h.reshape(len(passage.ids), h.shape[1])
    properties = np.array(list(_properties(model.tokenizer, text)), float)
    half = len(h) // 2

    best: list[Unit] = []
    judged: list[Floats] = []
    for name, values in zip(_PROPERTIES, properties.T, strict=True):
        is_new = all(abs(_correlations(values[:, None], other)[0]) < 0.9 for other in judged)
        if not (is_new and _varies(values[:half]) and _varies(values[half:])):
            continue
        judged.append(values)
        column = int(np.abs(_correlations(h[:half], values[:half])).argmax())
        correlation = float(_correlations(h[half:, [column]], values[half:])[0])
        layer, index = divmod(column, model.settings.hidden)
        shown = in_passage[:, column]
        shades = (shown - h[:, column].mean()) / (2 * h[:, column].std() + 1e-9)
        best.append(
            Unit(name, layer, index, correlation, shown.tolist(), shades.clip(-1, 1).tolist())
        )
    best.sort(key=lambda unit: -abs(unit.correlation))
    return Units(best, _half_lives(trace.keep), len(h))


def _half_lives(keep: Floats | None) -> list[float]:
    """The steps after which a unit's forget gate has, on average, left half of a value."""
    if keep is None:
        return []
    log_keep = np.log(keep.astype(float).clip(1e-9, 1 - 1e-9)).mean(0)
    return sorted((math.log(0.5) / log_keep).ravel().tolist())


def _varies(values: Floats) -> bool:
    return int(np.count_nonzero(np.diff(values))) >= _FEWEST_CHANGES


def _correlations(columns: Floats, values: Floats) -> Floats:
    """Pearson's r of each column with the values."""
    columns = columns - columns.mean(0)
    values = values - values.mean()
    return values @ columns / (np.linalg.norm(values) * np.linalg.norm(columns, axis=0) + 1e-9)


def _properties(tokenizer: Tokenizer, text: Encoded) -> Iterator[tuple[int, ...]]:
    """Those of `_PROPERTIES`, after each token. Positions count characters."""
    for row in text.rows(text.ids):
        detokenizer = Detokenizer(tokenizer)
        is_quoted = is_singly_quoted = False
        previous = ""
        open_brackets = in_line = in_sentence = in_word = 0
        for token in row.tolist():
            for character in detokenizer.push(token):
                if character in _CLOSING_QUOTES:
                    is_quoted = False
                elif character in _QUOTES:
                    is_quoted = not is_quoted
                elif character in _OPENING_BRACKETS:
                    open_brackets += 1
                elif character in _CLOSING_BRACKETS:
                    open_brackets = max(0, open_brackets - 1)
                if character == "‘":
                    is_singly_quoted = True
                elif (
                    "’" in (previous, character) and not (previous + character).strip("’").isalpha()
                ):
                    is_singly_quoted = False  # between two letters, it is an apostrophe
                previous = character
                in_line = 0 if character == "\n" else in_line + 1
                in_sentence = 0 if character in _SENTENCE_ENDS else in_sentence + 1
                in_word = 0 if character.isspace() else in_word + 1
            if token == tokenizer.eos:
                yield (0,) * len(_PROPERTIES)
            else:
                # Larger tokens show their own length, which takes no memory.
                is_in_word = tokenizer.tokens_are_characters
                in_quotes = is_quoted or is_singly_quoted
                yield in_quotes, open_brackets > 0, in_line, in_sentence, in_word * is_in_word
