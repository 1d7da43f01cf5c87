"""Choosing among a recogniser's hypotheses with a language model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.interface import LanguageModel, score_rows
from rnnlm_cli.recognition.error_rates import (
    ErrorRates,
    Ranking,
    Weights,
    counts_characters,
    fine_grid,
    trained_share,
    tune,
    units,
)
from rnnlm_cli.recognition.guard import TRIAL_TEXTS, Guard, Style
from rnnlm_cli.recognition.nbest import Hypothesis
from rnnlm_cli.recognition.prefixes import Hotwords, Prefixes
from rnnlm_cli.settings.inference import Rescoring
from rnnlm_cli.text.buckets import in_groups

# The recogniser has judged each spelling already. To count all of it again adds errors.
_SPELLING_SHARE = 0.4
_TEXTS_AT_ONCE = 2048
_TRIAL_HYPOTHESES = 5  # of each list that the model is judged on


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
    options: Rescoring,
    tunes: bool,
    watcher: Watcher,
) -> Rescored:
    if tunes and not references:
        raise InputError("--tune needs --reference, to know which hypotheses are right.")
    given = options.flags()
    utterances = [hypothesis.utterance for hypothesis in hypotheses]
    texts = [hypothesis.text for hypothesis in hypotheses]
    if references:
        rates = ErrorRates(utterances, references, texts)
        errors = np.array([rates.errors(each.utterance, each.text) for each in hypotheses])
    scores = _scores(model, hypotheses, watcher)
    names = Hotwords(hotwords, word_spaces=not counts_characters(texts))
    bonuses = options.hotword_bonus * np.array([names.count(text) for text in texts])
    ranking = Ranking(utterances)
    unk_penalty = given.get("unk_penalty")

    def winners_with(weights: Weights) -> Ids:
        return ranking.winners(scores.total(weights, unk_penalty) + bonuses)

    weights = Weights(options.lm_weight, options.word_bonus)
    grid = fine_grid(weights, fixed=given) if tunes else [weights]
    tuned = len(grid) > 1
    if tuned:
        weights, held_out = tune(lambda each: errors[winners_with(each)], grid, rates.has_reference)
    winners = winners_with(weights)

    report: dict[str, object] = {"utterances": len(winners), "hypotheses": len(hypotheses)}
    mean_penalty = scores.penalties(weights, None).sum() / max(1, scores.unknown_words.sum())
    report |= weights._asdict() | {"unk_penalty": given.get("unk_penalty", float(mean_penalty))}
    if references:
        report |= rates.report(
            before=errors[ranking.winners(scores.own)],
            after=held_out if tuned else errors[winners],
            oracle=errors[ranking.winners(-errors)],
        )
        report["tuned"] = tuned
        report["trained_share"] = trained_share(model, references.values())
    chosen = [hypotheses[index] for index in winners]
    return Rescored(winners=chosen, costs=-scores.log_probs, report=report)


def _scores(model: LanguageModel, hypotheses: list[Hypothesis], watcher: Watcher) -> _Scores:
    texts = [hypothesis.text for hypothesis in hypotheses]
    unspaced = counts_characters(texts)
    words = np.array([len(units(text, unspaced)) for text in texts])
    style = Style(model)
    texts = list(map(style.case_for(" ".join(texts[:1000])), texts))
    if unspaced and not style.spaced:  # only the recogniser may put spaces between words
        texts = [text.replace(" ", "") for text in texts]
    _require_fit(model, style, [hypothesis.utterance for hypothesis in hypotheses], texts)

    blocks = in_groups(dict.fromkeys(texts), lambda _: 1, _TEXTS_AT_ONCE)
    by_text: dict[str, tuple[float, int, float]] = {}
    for block in watcher.counting("Scoring", blocks):
        encoded = model.tokenizer.encode(block)
        rows = encoded.rows(encoded.ids)
        log_probs = score_rows(model.score, rows, model.start())
        spellings = np.zeros(len(encoded.ids))
        spellings[encoded.oov] = model.tokenizer.spelling_log_probs(block)
        columns = zip(block, rows, log_probs, encoded.rows(spellings), strict=True)
        for text, row, of_tokens, of_spellings in columns:
            unknown = int((row == model.tokenizer.unk).sum())
            by_text[text] = (float(of_tokens.sum()), unknown, float(of_spellings.sum()))
    token_log_probs, unknown_words, spellings = np.array([by_text[text] for text in texts]).T
    own = np.array([hypothesis.score for hypothesis in hypotheses])
    return _Scores(own, token_log_probs + spellings, words, unknown_words, spellings)


def _require_fit(
    model: LanguageModel, style: Style, utterances: list[str], texts: list[str]
) -> None:
    """A list may hold nonsense too, so only the text that the model likes best is judged."""
    by_utterance: dict[str, list[str]] = {}
    for utterance, text in zip(utterances, texts, strict=True):
        if text:
            by_utterance.setdefault(utterance, []).append(model.tokenizer.prepared(text))
    lists = list(dict.fromkeys(tuple(each[:_TRIAL_HYPOTHESES]) for each in by_utterance.values()))
    model.tokenizer.require_cut(texts)
    model.tokenizer.encode(texts[:100])  # an ARPA file of subwords refuses whole words
    guard = Guard(Prefixes(model, style.spaced), style.sample)
    gain = sum(max(guard.gains_nats(each)) for each in lists[:: 1 + len(lists) // TRIAL_TEXTS])
    guard.require_language(gain, texts[0])
