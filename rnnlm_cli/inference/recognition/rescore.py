"""Choosing among a recogniser's hypotheses with a language model."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.error_rates import Judge, counts_characters, units
from rnnlm_cli.inference.recognition.nbest import Hypothesis
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import score_rows
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Rescoring

# <unk> stands for all unseen words together. One of them is this much less likely, in nats.
UNKNOWN_WORD_NATS = math.log(100_000)
_BLOCK = 2048


@dataclass(frozen=True, kw_only=True)
class Rescored:
    winners: list[Hypothesis]
    costs: Floats  # each hypothesis's negated natural-log probability
    report: dict[str, object]


def rescore(
    model: LanguageModel,
    hypotheses: list[Hypothesis],
    references: dict[str, str],
    given: Given,
    tune: bool,
    watcher: Watcher,
) -> Rescored:
    if tune and not references:
        raise InputError("--tune needs --reference, to know which hypotheses are right.")
    judge = Judge((h.utterance for h in hypotheses), references) if references else None
    errors = np.array([judge.errors(h.utterance, h.text) for h in hypotheses] if judge else [])
    lists = _Lists(model, hypotheses, watcher)

    def weights(**tuned: float) -> Rescoring:
        penalty = Rescoring.among(tuned | given).lm_weight * UNKNOWN_WORD_NATS
        return Rescoring.among({"unk_penalty": penalty} | tuned | given)

    best = weights()
    if tune:
        lm_weights = [0.0, *np.geomspace(0.02, 4, 40).round(3).tolist()]
        # Scores come on any scale, and the bonus that suits grows with the model's weight.
        ratios = sorted(np.arange(-4, 10.5, 0.5).tolist(), key=abs)
        grid = (
            weights(lm_weight=weight, word_bonus=round(weight * ratio, 3))
            for weight, ratio in itertools.product(lm_weights, ratios)
        )
        best = min(itertools.chain([best], grid), key=lambda w: errors[lists.winners(w)].sum())
    winners = lists.winners(best)
    report: dict[str, object] = {"utterances": len(winners), "hypotheses": len(hypotheses)}
    report |= {k: getattr(best, k) for k in ("lm_weight", "word_bonus", "unk_penalty")}
    if judge:
        chosen = lists.best_of(lists.own), winners, lists.best_of(-errors)
        report |= judge.report(*(errors[indices] for indices in chosen))
        report["tuned"] = tune and not given.keys() >= {"lm_weight", "word_bonus"}
    costs = UNKNOWN_WORD_NATS * lists.unknown - lists.log_probs
    return Rescored(winners=[hypotheses[i] for i in winners], costs=costs, report=report)


class _Lists:
    """What is known of each hypothesis, and the winner of each utterance."""

    def __init__(
        self, model: LanguageModel, hypotheses: list[Hypothesis], watcher: Watcher
    ) -> None:
        numbers: dict[str, int] = {}
        utterances = np.array([numbers.setdefault(h.utterance, len(numbers)) for h in hypotheses])
        self._order = np.argsort(utterances, kind="stable")
        self._utterances = utterances[self._order]
        self._firsts = np.searchsorted(self._utterances, np.arange(len(numbers)))
        self.own = np.array([h.score for h in hypotheses])
        texts = [h.text for h in hypotheses]
        unspaced = counts_characters(texts)
        self._words = np.array([len(units(text, unspaced)) for text in texts])
        some = texts[:: 1 + len(texts) // 100]
        as_given = _fit(model, some)
        if unspaced and _fit(model, (text.replace(" ", "") for text in some)) > as_given:
            texts = [t.replace(" ", "") for t in texts]  # the recogniser segments; the model not
        elif max(_fit(model, map(case, some)) for case in (str.lower, str.upper)) > 0.75 * as_given:
            warn(
                "The model knows these words far better in another letter case. Train it on text "
                "in the hypotheses' case, or with --lowercase."
            )

        # Sorted, hypotheses with a prefix in common are neighbours.
        distinct = sorted(set(texts))
        scores: dict[str, tuple[float, int]] = {}
        blocks = (distinct[first : first + _BLOCK] for first in range(0, len(distinct), _BLOCK))
        for block in watcher.counting("Scoring", blocks):
            encoded = model.tokenizer.encode(block)
            rows = encoded.rows(encoded.ids)
            unknown = [int((row == model.tokenizer.unk).sum()) for row in rows]
            scores |= zip(block, zip(_log_probs(model, rows), unknown, strict=True), strict=True)
        self.log_probs, self.unknown = np.array([scores[text] for text in texts]).T
        if (share := self.unknown.sum() / max(1, self._words.sum())) > 0.3:
            warn(f"{share:.0%} of the words are unknown to the model.")

    def winners(self, weights: Rescoring) -> Ids:
        return self.best_of(
            self.own
            + weights.lm_weight * self.log_probs
            + weights.word_bonus * self._words
            - weights.unk_penalty * self.unknown
        )

    def best_of(self, scores: Floats) -> Ids:
        """Each utterance's highest-scoring hypothesis; the first, in a tie."""
        scores = scores[self._order]
        tops = np.flatnonzero(scores == np.maximum.reduceat(scores, self._firsts)[self._utterances])
        return self._order[tops[np.searchsorted(tops, self._firsts)]]


def _log_probs(model: LanguageModel, rows: list[Ids]) -> list[float]:
    """The softmax, which is most of the cost, is skipped for a prefix of the row before."""
    shared, wanted = [], []
    for before, row in itertools.pairwise([np.array([PAD]), *rows]):
        length = min(len(before), len(row))
        shared.append(int(np.append(before[:length] == row[:length], False).argmin()))
        wanted.append(np.where(np.arange(len(row)) < shared[-1], PAD, row))
    scores = score_rows(model.score, rows, model.start(), wanted)
    for index, length in enumerate(shared):
        scores[index][:length] = scores[index - 1][:length]
    return [float(row.sum()) for row in scores]


def _fit(model: LanguageModel, texts: Iterable[str]) -> float:
    """The natural-log probability of all those texts, with unknown words paid for."""
    text, start = model.tokenizer.encode(list(texts)), model.start()
    log_prob = np.concatenate(score_rows(model.score, text.rows(text.ids), start)).sum()
    return float(log_prob - UNKNOWN_WORD_NATS * text.oov.sum())
