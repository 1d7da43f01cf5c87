"""Choosing among a recogniser's hypotheses with a language model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.error_rates import ErrorRates, counts_characters, units
from rnnlm_cli.inference.recognition.nbest import Hypothesis
from rnnlm_cli.inference.recognition.tuning import Ranking, Weights, best_weights
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import score_rows
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Rescoring

# <unk> stands for all unseen words together. One of them is this much less likely, in nats.
UNKNOWN_WORD_NATS = math.log(100_000)
_TEXTS_AT_ONCE = 2048
_TRIAL_TEXTS = 100  # that are scored in several forms, to see which the model knows
_MUCH_LOWER_COST = 0.75  # as a share of the cost of the texts as they were given
_MANY_UNKNOWN = 0.3  # as a share of the words


@dataclass(frozen=True, kw_only=True)
class Rescored:
    winners: list[Hypothesis]
    costs: Floats  # each hypothesis's negated natural-log probability
    report: dict[str, object]


class _Scores(NamedTuple):
    """A number for each hypothesis."""

    own: Floats  # the recogniser's
    log_probs: Floats
    words: Ids
    unknown_words: Floats

    def total(self, weights: Weights, unk_penalty: float) -> Floats:
        return (
            self.own
            + weights.lm_weight * self.log_probs
            + weights.word_bonus * self.words
            - unk_penalty * self.unknown_words
        )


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
    options = Rescoring.among(given)
    utterances = [hypothesis.utterance for hypothesis in hypotheses]
    if references:
        rates = ErrorRates(utterances, references)
        errors = np.array([rates.errors(each.utterance, each.text) for each in hypotheses])
    scores = _scores(model, hypotheses, watcher)
    ranking = Ranking(utterances)

    def unk_penalty(weights: Weights) -> float:
        if "unk_penalty" in given:
            return options.unk_penalty
        return weights.lm_weight * UNKNOWN_WORD_NATS

    def winners_with(weights: Weights) -> Ids:
        return ranking.winners(scores.total(weights, unk_penalty(weights)))

    weights = Weights(options.lm_weight, options.word_bonus)
    if tune:
        weights = best_weights(lambda tried: errors[winners_with(tried)].sum(), weights, given)
    winners = winners_with(weights)

    report: dict[str, object] = {"utterances": len(winners), "hypotheses": len(hypotheses)}
    report |= weights._asdict() | {"unk_penalty": unk_penalty(weights)}
    if references:
        report |= rates.report(
            before=errors[ranking.winners(scores.own)],
            after=errors[winners],
            oracle=errors[ranking.winners(-errors)],
        )
        report["tuned"] = tune and any(name not in given for name in Weights._fields)
    costs = UNKNOWN_WORD_NATS * scores.unknown_words - scores.log_probs
    return Rescored(winners=[hypotheses[index] for index in winners], costs=costs, report=report)


def _scores(model: LanguageModel, hypotheses: list[Hypothesis], watcher: Watcher) -> _Scores:
    texts = [hypothesis.text for hypothesis in hypotheses]
    unspaced = counts_characters(texts)
    words = np.array([len(units(text, unspaced)) for text in texts])
    texts = _as_the_model_writes(model, texts, unspaced)

    distinct = sorted(set(texts))  # so that hypotheses with a common prefix are neighbours
    firsts = range(0, len(distinct), _TEXTS_AT_ONCE)
    blocks = (distinct[first : first + _TEXTS_AT_ONCE] for first in firsts)
    by_text: dict[str, tuple[float, int]] = {}
    for block in watcher.counting("Scoring", blocks):
        encoded = model.tokenizer.encode(block)
        rows = encoded.rows(encoded.ids)
        for text, row, log_prob in zip(block, rows, _log_probs(model, rows), strict=True):
            by_text[text] = (log_prob, int((row == model.tokenizer.unk).sum()))
    log_probs, unknown_words = np.array([by_text[text] for text in texts]).T

    unknown_share = unknown_words.sum() / max(1, words.sum())
    if unknown_share > _MANY_UNKNOWN:
        warn(f"{unknown_share:.0%} of the words are unknown to the model.")
    own = np.array([hypothesis.score for hypothesis in hypotheses])
    return _Scores(own, log_probs, words, unknown_words)


def _as_the_model_writes(model: LanguageModel, texts: list[str], unspaced: bool) -> list[str]:
    """Without spaces, if only the recogniser puts them between words. Warns of a wrong case."""
    trial = texts[:: 1 + len(texts) // _TRIAL_TEXTS]
    cost = _cost(model, trial)
    if unspaced and _cost(model, (text.replace(" ", "") for text in trial)) < cost:
        return [text.replace(" ", "") for text in texts]
    lower_cost = _cost(model, map(str.lower, trial))
    upper_cost = _cost(model, map(str.upper, trial))
    if min(lower_cost, upper_cost) < _MUCH_LOWER_COST * cost:
        warn(
            "The model knows these words far better in another letter case. Train it on text "
            "in the hypotheses' case, or with --lowercase."
        )
    return texts


def _cost(model: LanguageModel, texts: Iterable[str]) -> float:
    """The negated natural-log probability of all those texts, with unknown words paid for."""
    encoded = model.tokenizer.encode(list(texts))
    log_probs = score_rows(model.score, encoded.rows(encoded.ids), model.start())
    return float(UNKNOWN_WORD_NATS * encoded.oov.sum() - np.concatenate(log_probs).sum())


def _log_probs(model: LanguageModel, rows: list[Ids]) -> list[float]:
    """The softmax, which is most of the cost, is skipped for a prefix of the row before."""
    shared_lengths = [0, *map(_common_prefix_length, rows, rows[1:])]
    wanted = [row.copy() for row in rows]
    for row, length in zip(wanted, shared_lengths, strict=True):
        row[:length] = PAD
    scores = score_rows(model.score, rows, model.start(), wanted)
    for index in range(1, len(rows)):
        length = shared_lengths[index]
        scores[index][:length] = scores[index - 1][:length]
    return [float(row.sum()) for row in scores]


def _common_prefix_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
