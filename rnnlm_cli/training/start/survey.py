"""Finding the facts about a corpus that the plan needs. No torch."""

import copy
import dataclasses
from collections import Counter

from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.plan.facts import Facts, entropy_bits
from rnnlm_cli.training.plan.tables import plan_ngrams
from rnnlm_cli.training.start.ngram_counts import FrequentNgrams, frequent_ngrams


def survey(corpus: Corpus, given: Plan, inherited: bool) -> tuple[Facts, FrequentNgrams | None]:
    """The n-grams are counted only if there may be new lookup rows."""
    train, tokenizer = corpus.train, corpus.tokenizer
    facts = Facts(
        tokens=train.tokens,
        sequences=train.sequences,
        vocab_size=len(tokenizer),
        token_bits=entropy_bits(train.counts),
        has_whole_words=tokenizer.kind == "word",
        labels_fix_lengths=bool(tokenizer.labels) and _labels_fix_lengths(corpus),
    )
    plan = copy.deepcopy(given)
    least_count = plan_ngrams(plan, facts)
    if inherited or least_count is None:
        return facts, None
    ngrams = frequent_ngrams(corpus, plan.settings, least_count)
    # All other n-grams share one more row.
    return dataclasses.replace(facts, frequent_ngrams=len(ngrams.keys) + 1), ngrams


def _labels_fix_lengths(corpus: Corpus) -> bool:
    """In prose, punctuation is hard to predict, and stressing it costs 5% of the perplexity."""
    text = corpus.train.excerpt(200_000, in_runs=False)
    assert text.starts is not None
    counts = Counter(zip(text.starts.tolist(), text.lengths.tolist(), strict=True))
    commonest = {label: count for (label, _), count in reversed(counts.most_common())}
    return sum(count for count in commonest.values() if count >= 10) > counts.total() / 2
