"""Choosing among a recogniser's hypotheses with a language model."""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.error_rates import (
    ErrorRates,
    as_compared,
    counts_characters,
    trained_share,
    units,
)
from rnnlm_cli.inference.recognition.model_fit import (
    LEAST_UNK_LOG_PROB,
    Trial,
    case_for_model,
    require_same_language,
)
from rnnlm_cli.inference.recognition.nbest import Hypothesis
from rnnlm_cli.inference.recognition.tree.hotwords import Hotwords
from rnnlm_cli.inference.recognition.tuning import Ranking, Weights, best_weights, held_out_weights
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import score_rows
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Rescoring

# The recogniser has judged each spelling already. To count all of it again adds errors.
_SPELLING_SHARE = 0.4
_TEXTS_AT_ONCE = 2048
_TRIAL_UTTERANCES = 100  # that show whether the model suits the list
_TRIAL_HYPOTHESES = 5  # of each
_WORDS_TO_SHOW_CASE = 50  # fewer may lack capitals by chance


@dataclass(frozen=True, kw_only=True)
class Rescored:
    winners: list[Hypothesis]
    costs: Floats  # each hypothesis's negated natural-log probability
    report: dict[str, object]


class _Scores(NamedTuple):
    """A number for each hypothesis."""

    own: Floats  # the recogniser's
    log_probs: Floats  # with the spelling of unknown words
    words: Ids
    unknown_words: Floats
    spelling_log_probs: Floats

    def penalties(self, weights: Weights, unk_penalty: float | None) -> Floats:
        """With no `unk_penalty`, they are negative, and give back some of the spellings' cost."""
        if unk_penalty is None:
            return weights.lm_weight * (1 - _SPELLING_SHARE) * self.spelling_log_probs
        return unk_penalty * self.unknown_words

    def total(self, weights: Weights, unk_penalty: float | None) -> Floats:
        return (
            self.own
            + weights.lm_weight * self.log_probs
            + weights.word_bonus * self.words
            - self.penalties(weights, unk_penalty)
        )


def rescore(
    model: LanguageModel,
    hypotheses: list[Hypothesis],
    references: dict[str, str],
    hotwords: list[str],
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
    bonuses = options.hotword_bonus * _hotword_counts(hypotheses, hotwords)
    ranking = Ranking(utterances)
    unk_penalty = given.get("unk_penalty")

    def winners_with(weights: Weights) -> Ids:
        return ranking.winners(scores.total(weights, unk_penalty) + bonuses)

    start = Weights(options.lm_weight, options.word_bonus)
    tuned = tune and any(name not in given for name in Weights._fields)
    weights = start
    if tuned:
        weights = best_weights(lambda tried: errors[winners_with(tried)].sum(), start, given)
    winners = winners_with(weights)

    report: dict[str, object] = {"utterances": len(winners), "hypotheses": len(hypotheses)}
    mean_penalty = scores.penalties(weights, None).sum() / max(1, scores.unknown_words.sum())
    report |= weights._asdict() | {"unk_penalty": given.get("unk_penalty", float(mean_penalty))}
    if references:
        after: Floats | None = errors[winners]
        if tuned:
            after = _held_out_errors(lambda tried: errors[winners_with(tried)], rates, start, given)
        report |= rates.report(
            before=errors[ranking.winners(scores.own)],
            after=after,
            oracle=errors[ranking.winners(-errors)],
        )
        report["tuned"] = tuned
        report["trained_share"] = trained_share(model, references.values())
    chosen = [hypotheses[index] for index in winners]
    return Rescored(winners=chosen, costs=-scores.log_probs, report=report)


def _hotword_counts(hypotheses: list[Hypothesis], names: list[str]) -> Ids:
    """As for error rates, letter case and the punctuation around words are ignored."""
    if not names:
        return np.zeros(len(hypotheses), np.int64)
    texts = [hypothesis.text for hypothesis in hypotheses]
    unspaced = counts_characters(texts)
    hotwords = Hotwords((as_compared(name, unspaced) for name in names), match_anywhere=False)
    return np.array([hotwords.count(as_compared(text, unspaced)) for text in texts])


def _held_out_errors(
    errors_with: Callable[[Weights], Floats],
    rates: ErrorRates,
    start: Weights,
    fixed: Collection[str],
) -> Floats | None:
    """Each utterance's errors with weights that were tuned on others. None if there are too few."""
    judged = np.flatnonzero(rates.has_reference)
    held_out = held_out_weights(lambda weights: errors_with(weights)[judged], start, fixed)
    if not held_out:
        return None
    errors_by_weights = {weights: errors_with(weights) for weights in set(held_out)}
    errors = np.zeros(len(rates.has_reference))
    for utterance, weights in zip(judged, held_out, strict=True):
        errors[utterance] = errors_by_weights[weights][utterance]
    return errors


def _scores(model: LanguageModel, hypotheses: list[Hypothesis], watcher: Watcher) -> _Scores:
    texts = [hypothesis.text for hypothesis in hypotheses]
    unspaced = counts_characters(texts)
    words = np.array([len(units(text, unspaced)) for text in texts])
    as_the_model_writes = _fitted_to_model(model, hypotheses, unspaced, watcher)
    texts = list(map(as_the_model_writes, texts))

    distinct = sorted(set(texts))  # so that hypotheses with a common prefix are neighbours
    firsts = range(0, len(distinct), _TEXTS_AT_ONCE)
    blocks = (distinct[first : first + _TEXTS_AT_ONCE] for first in firsts)
    by_text: dict[str, tuple[float, int, float]] = {}
    for block in watcher.counting("Scoring", blocks):
        encoded = model.tokenizer.encode(block)
        rows = encoded.rows(encoded.ids)
        spellings = np.zeros(len(encoded.ids))
        spellings[encoded.oov] = model.spelling_cost.of_unknown_tokens(block)
        columns = zip(block, rows, _log_probs(model, rows), encoded.rows(spellings), strict=True)
        for text, row, of_tokens, of_spellings in columns:
            unknown = int((row == model.tokenizer.unk).sum())
            by_text[text] = (float(of_tokens.sum()), unknown, float(of_spellings.sum()))
    token_log_probs, unknown_words, spellings = np.array([by_text[text] for text in texts]).T
    own = np.array([hypothesis.score for hypothesis in hypotheses])
    return _Scores(own, token_log_probs + spellings, words, unknown_words, spellings)


def _fitted_to_model(
    model: LanguageModel, hypotheses: list[Hypothesis], unspaced: bool, watcher: Watcher
) -> Callable[[str], str]:
    """What gives a text the model's letter case and spacing. Refuses a model that cannot fit."""
    by_utterance: dict[str, list[str]] = {}
    for hypothesis in hypotheses:
        by_utterance.setdefault(hypothesis.utterance, []).append(hypothesis.text)
    lists = list(by_utterance.values())[:: 1 + len(by_utterance) // _TRIAL_UTTERANCES]
    lists = [texts[:_TRIAL_HYPOTHESES] for texts in lists]
    written = [text for texts in lists for text in texts]
    first_texts = {texts[0] for texts in lists}
    shows_every_case = len(" ".join(first_texts).split()) >= _WORDS_TO_SHOW_CASE
    change_case = case_for_model(model, " ".join(written), watcher, shows_every_case)

    def without_spaces(text: str) -> str:
        return change_case(text).replace(" ", "")

    # In Chinese, it may be that only the recogniser puts spaces between words.
    changes = [change_case, without_spaces] if unspaced else [change_case]
    trials = {change: _trials(model, list(map(change, written))) for change in changes}
    best = max(changes, key=lambda change: sum(trial.log_prob for trial in trials[change]))
    model.tokenizer.require_cut(written)
    require_same_language(_favourites(trials[best], map(len, lists)))
    return best


def _trials(model: LanguageModel, texts: list[str]) -> list[Trial]:
    encoded = model.tokenizer.encode(texts)
    log_probs = np.concatenate(_log_probs(model, encoded.rows(encoded.ids)))
    is_unk = encoded.ids == model.tokenizer.unk
    log_probs[is_unk] = np.maximum(log_probs[is_unk], LEAST_UNK_LOG_PROB)
    log_probs[encoded.oov] += model.spelling_cost.of_unknown_tokens(texts)
    without_eos = [float(row[:-1].sum()) for row in encoded.rows(log_probs)]
    return list(map(Trial, texts, without_eos))


def _favourites(trials: list[Trial], list_lengths: Iterable[int]) -> list[Trial]:
    """Of each list, the text that the model likes best, since a list may hold nonsense too."""
    remaining = iter(trials)
    favourites = []
    for length in list_lengths:
        spoken = [trial for trial in itertools.islice(remaining, length) if trial.text]
        if spoken:
            favourites.append(max(spoken, key=lambda trial: trial.log_prob / len(trial.text)))
    return list(dict.fromkeys(favourites))


def _log_probs(model: LanguageModel, rows: list[Ids]) -> list[Floats]:
    """The softmax, which is most of the cost, is skipped for a prefix of the row before."""
    shared_lengths = [0, *map(_common_prefix_length, rows, rows[1:])]
    wanted = [row.copy() for row in rows]
    for row, length in zip(wanted, shared_lengths, strict=True):
        row[:length] = PAD
    scores = score_rows(model.score, rows, model.start(), wanted)
    for index in range(1, len(rows)):
        length = shared_lengths[index]
        scores[index][:length] = scores[index - 1][:length]
    return scores


def _common_prefix_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
