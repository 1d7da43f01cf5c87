"""A trained model's weights, for a vocabulary that has grown."""

import math
from dataclasses import replace

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import UNUSED, longest_order, place_values, with_plain_rows
from rnnlm_cli.network.weights import TOKEN_TABLE, describe_weights
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.store import Corpus

_NOISE = 0.5  # of a new vector, as a share of the spread of the old ones


def with_rows_for_new_tokens(
    model: RecurrentModel, corpus: Corpus, settings: Settings, watcher: Watcher
) -> tuple[Arrays, Settings]:
    """The weights, and the settings that change with them.

    A new token starts near the average vector, and a new label as the average label.
    """
    weights = with_plain_rows(model.weights)
    old, new = model.tokenizer, corpus.tokenizer
    added = len(new) - len(old)
    if not added:
        return weights, settings

    random = np.random.default_rng(settings.seed)
    old_labels = list(old.labels.tokens.values()) or [old.bos]
    new_labels = [token - len(old) for token in new.labels.tokens.values() if token >= len(old)]
    for weight in describe_weights(model.settings, len(old)):
        if weight.update and weight.update.rule == TOKEN_TABLE.rule:
            table = weights[weight.name]
            rows = random.normal(table.mean(0), _NOISE * table.std(0), (added, table.shape[1]))
            rows[new_labels] = table[old_labels].mean(0)
            weights[weight.name] = np.concatenate([table, rows], dtype=np.float32)

    counts = corpus.train.counts
    bias = np.log((counts[len(old) :] + 1) / counts.sum())
    if model.settings.textbook:  # whose bias did not start as log probabilities
        bias += math.log(np.exp(weights["bias"]).sum())
    weights["bias"] = np.concatenate([weights["bias"], bias], dtype=np.float32)
    if not model.settings.lookup_rows:
        return weights, settings

    old_order = model.settings.lookup_order
    order = min(old_order, longest_order(len(new)))
    weights |= _with_new_keys(weights, len(old), len(new), old_order, order)
    if order < old_order:
        watcher.note(f"With {len(new):,} tokens, the lookup tables keep n-grams of up to {order}.")
    return weights, replace(settings, lookup_rows=len(weights["lookup"]), lookup_order=order)


def _with_new_keys(
    weights: Arrays, old_size: int, new_size: int, old_order: int, order: int
) -> Arrays:
    """The lookup table. A key's base is the size of the vocabulary; the keys keep their order."""
    keys = weights["lookup_keys"]
    digits = keys[:, None] // place_values(old_size, old_order) % (old_size + 1)
    fits = (keys != UNUSED) & ~digits[:, order:].any(1)
    keys = digits[fits, :order] @ place_values(new_size, order)
    return {"lookup": weights["lookup"][fits], "lookup_keys": keys}
