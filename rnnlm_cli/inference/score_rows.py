"""What `rnnlm score` says of each text: its totals, its label, or its tokens and words."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats, log_softmax
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.score import Scored, Scorer
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Scoring
from rnnlm_cli.text.labels import Labelled
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.unfinished import reads_spaces

Row = dict[str, Any]


class Measurer:
    """Gives a row for each text. It can be sent to another process."""

    def __init__(self, model: LanguageModel, options: Scoring) -> None:
        self.model, self.options = model, options
        wants_entropy = options.per_token or options.per_word or bool(options.group)
        self.scorer = Scorer(model, entropy=wants_entropy)

    def __call__(self, texts: list[str]) -> list[Row]:
        if self.options.group:
            return self._of_words_in_groups(texts)
        if not self.options.classify:
            return list(map(self.row, self.scorer.alone(texts)))
        probs, totals = classified(self.model, texts)
        labels = list(self.model.labels)
        return [
            totals[best][index]
            | {"best_label": labels[best], "label_probability": probs.item(index, best)}
            for index, best in enumerate(probs.argmax(1).tolist())
        ]

    def row(self, scored: Scored) -> Row:
        row: Row = scored.totals()
        if self.model.labels:
            row |= self.model.labels.column(scored.text)
        if self.options.per_token:
            row["per_token"] = token_rows(scored, self.model.tokenizer)
        if self.options.per_word:
            row["per_word"] = word_rows(scored, self.model.tokenizer)
        return row

    def _of_words_in_groups(self, cells: list[str]) -> list[Row]:
        """Each cell has its group as a label. Every token belongs to the cell where it begins."""
        tokenizer = self.model.tokenizer
        space = " " if reads_spaces(tokenizer) else ""
        groups = [
            list(group) for _, group in itertools.groupby(cells, lambda c: getattr(c, "label", ""))
        ]
        texts = [space.join(word for cell in group for word in cell.split()) for group in groups]
        rows = []
        for group, scored in zip(groups, self.scorer.alone(texts), strict=True):
            ends = np.cumsum([len("".join(tokenizer.prepared(cell).split())) for cell in group])
            tokens = token_rows(scored, tokenizer)[:-1]  # without <eos>
            starts = np.cumsum([0, *(len(token["text"]) for token in tokens)])
            bounds = [0, *starts[:-1].searchsorted(ends)]
            rows += [_summed(tokens[first:stop]) for first, stop in itertools.pairwise(bounds)]
        return rows


def classified(model: LanguageModel, texts: Sequence[str]) -> tuple[Floats, list[list[Row]]]:
    """`[texts, labels]`: P(label | text), by Bayes' rule. Also each label's totals of the texts."""
    labels = model.labels
    if not labels:
        raise InputError("This model has no labels to tell. `train --label` learns them.")
    totals = []
    for label in labels:
        scores = Scorer(model).alone([Labelled(text, label) for text in texts])
        totals.append([scored.totals() for scored in scores])
    log_probs = math.log(10) * np.array([[row["log10_prob"] for row in rows] for rows in totals])
    log_shares = np.log([max(1, labels.counts[label]) for label in labels])
    return np.exp(log_softmax(log_probs.T + log_shares)), totals


def token_rows(scored: Scored, tokenizer: Tokenizer) -> list[Row]:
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


def word_rows(scored: Scored, tokenizer: Tokenizer) -> list[Row]:
    """Tokens summed into whitespace-separated words. <eos> keeps a row, so the rows add up."""
    rows = []
    by_word = itertools.groupby(token_rows(scored, tokenizer), key=lambda row: row["word_id"])
    for word_id, group in by_word:
        tokens = list(group)
        word = "".join(token["text"] for token in tokens)
        if not word:  # a line end within a paragraph is also a token with no letters
            word = "<eos>" if tokens[-1]["token"] == "<eos>" else "\n"
        summed = _summed(tokens)
        oov = max(token["oov"] for token in tokens)
        rows.append(
            {"word_id": word_id, "word": word, "surprisal": summed["surprisal"]}
            | {"tokens": len(tokens), "oov": oov, "entropy": summed["entropy"]}
        )
    return rows


def _summed(tokens: list[Row]) -> Row:
    """A word's surprisal, and the entropy at its first token. For characters, that is a letter."""
    written = [token for token in tokens if token["token"] != " "] or tokens
    return {
        "surprisal": sum(token["surprisal"] for token in tokens) if tokens else None,
        "entropy": written[0]["entropy"] if tokens else None,
    }
