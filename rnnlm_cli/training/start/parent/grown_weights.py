"""A trained model's weights, for a vocabulary that has grown."""

import math

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import UNUSED, longest_order, place_values
from rnnlm_cli.network.weights import TOKEN_TABLE, describe_weights
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.corpus.store import Corpus

_NOISE = 0.5  # of a new vector, as a share of the spread of the old ones


def with_rows_for_new_tokens(
    model: RecurrentModel, corpus: Corpus, plan: Plan, watcher: Watcher
) -> Arrays:
    """A new token starts near the average vector, and a new label as the average label."""
    weights = dict(model.weights)
    old, new = model.tokenizer, corpus.tokenizer
    added = len(new) - len(old)
    if not added:
        return weights

    random = np.random.default_rng(plan.get("seed"))
    old_labels = [token for token, _ in old.labels.values()] or [old.bos]
    new_labels = [token - len(old) for token, _ in new.labels.values() if token >= len(old)]
    for weight in describe_weights(model.settings, len(old)):
        if weight.update and weight.update.rule == TOKEN_TABLE.rule:
            table = weights[weight.name]
            rows = random.normal(table.mean(0), _NOISE * table.std(0), (added, table.shape[1]))
            rows[new_labels] = table[old_labels].mean(0)
            weights[weight.name] = np.concatenate([table, rows], dtype=np.float32)

    counts = corpus.train.counts
    bias = np.log((counts[len(old) :] + 1) / counts.sum())
    if model.roles.design.restart:  # the old bias did not start as log probabilities
        bias += math.log(np.exp(weights["bias"]).sum())
    weights["bias"] = np.concatenate([weights["bias"], bias], dtype=np.float32)
    if model.roles.lookup:
        weights |= _with_new_keys(weights, len(old), len(new), plan, watcher)
    return weights


def _with_new_keys(
    weights: Arrays, old_size: int, new_size: int, plan: Plan, watcher: Watcher
) -> Arrays:
    """The lookup table. A key's base is the size of the vocabulary; the keys keep their order."""
    keys, order = weights["lookup_keys"], plan.get("lookup_order")
    digits = keys[:, None] // place_values(old_size, order) % (old_size + 1)
    if longest_order(new_size) < order:
        order = longest_order(new_size)
        watcher.note(f"With {new_size:,} tokens, the lookup tables keep n-grams of up to {order}.")
        plan.fix("lookup_order", order, "the longest that this vocabulary allows")
    fits = (keys != UNUSED) & ~digits[:, order:].any(1)
    plan.fix("lookup_rows", int(fits.sum()), plan.reasons["lookup_rows"])
    keys = digits[fits, :order] @ place_values(new_size, order)
    return {"lookup": weights["lookup"][fits], "lookup_keys": keys}
