"""The plan for dropout and weight decay, from how much of the text could be memorised."""

import dataclasses
import math

from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.plan.tables import SMALL_ALPHABET, USUAL_LR


def plan_regularisation(
    plan: Plan, corpus: Corpus, epochs: float, steps_per_epoch: float, fine_tuning: bool
) -> None:
    settings = plan.settings
    dense = dataclasses.replace(settings, lookup_rows=0)
    weights_per_token = count_parameters(dense, len(corpus.tokenizer)) / corpus.train.tokens
    # From 0 to 1: how apt this network is to memorise this text in this many passes.
    repeats = max(0.0, math.log2(max(epochs, 1) / 2) / 2.6)
    risk = min(1.4, repeats * min(1.2, math.sqrt(weights_per_token / 5)))
    risk *= min(1.0, math.sqrt(epochs * steps_per_epoch / 1500))  # few steps learn little anyway
    why = f"about {epochs:.2g} epochs could memorise the text without it"
    usual_rates = {"dropout": 0.37, "input_dropout": 0.1, "weight_dropout": 0.2}
    if settings.lookup_rows and len(corpus.tokenizer) >= SMALL_ALPHABET:
        # A longer text needs less.
        dropout_scale = min(1.0, max(0.78, 1 - 0.12 * math.log2(corpus.train.tokens / 1e5)))
        usual_rates["dropout"] *= dropout_scale
        usual_rates["weight_dropout"] *= dropout_scale**2
    if len(corpus.tokenizer) > 2000 and not settings.textbook:  # most tokens are then rare words
        usual_rates["embedding_dropout"] = 0.1
    for name, usual in usual_rates.items():
        rate = round(usual * risk, 2) if risk > 0.5 or name == "dropout" else 0.0
        plan.choose(name, rate, why if rate else "there is little risk of memorising the text")
    if settings.optimizer == "muon" and not fine_tuning:
        # Decay is set by how long a weight should remember: 1 / (rate × decay) steps.
        matrix_steps = max(100.0, 15 * math.sqrt(epochs * steps_per_epoch))
        table_steps = max(120.0, 0.75 * steps_per_epoch)
        if len(corpus.tokenizer) < SMALL_ALPHABET:  # no row is rare enough to be overfitted
            table_steps = max(table_steps, 800.0)
        for name, steps in [("weight_decay", matrix_steps), ("embedding_decay", table_steps)]:
            decay = 1 / (max(USUAL_LR["muon"], settings.lr) * steps)
            plan.choose(name, float(f"{decay:.2g}"), f"an update fades in about {steps:,.0f} steps")
