"""Every text that a tiny model can write, with probabilities from the scorer in torch."""

import itertools
from collections import Counter

import numpy as np

from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import Sample, generate
from rnnlm_cli.models.interface import score_rows
from rnnlm_cli.models.mixed_model import Mixture
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.table import estimate
from rnnlm_cli.settings.inference import Sampling
from tests.tools import random_model

VOCABULARIES = {
    "char": "ab ",
    "word": ["a", "ab", "b", "ba"],
    "piece": ["▁", "▁a", "▁ab", "a", "b", "ba"],
}


def tiny(kind, form="recurrent", **settings):
    network = random_model(VOCABULARIES[kind], kind, **settings)
    if form == "recurrent":
        return network
    ids = np.append(np.random.default_rng(0).integers(2, len(network.tokenizer), 300), 2)
    table = estimate(ids, network.tokenizer, 3).table
    ngram = NgramModel(table, network.tokenizer, network.mode)
    return ngram if form == "ngram" else Mixture(network, ngram, 0.4)


def spelt(model, ids):
    """With $ for <eos>."""
    kind = model.tokenizer.kind
    space = " " if kind == "word" else ""
    text = "".join("$" if i == 2 else space + model.tokenizer.tokens[i] for i in ids)
    return text if kind == "char" else text.replace("▁", " ").removeprefix(" ")


def paths_until(model, stops, leads_on, start=()):
    """Each shortest list of tokens whose text `stops`, through texts that `leads_on`."""
    for token in range(2, len(model.tokenizer)):
        path = (*start, token)
        text = spelt(model, path)
        if stops(text):
            yield path
        elif leads_on(text) and token != 2:
            yield from paths_until(model, stops, leads_on, path)


def probabilities(model, paths):
    rows = score_rows(model.score, list(map(np.array, paths)), model.start())
    return dict(zip(paths, np.exp([row.sum() for row in rows]).tolist(), strict=True))


def beginning_with(model, prefix, then="", start=(), typed=True):
    """The probability of each first text that is longer than `prefix`, and goes on with `then`."""

    def stops(text):
        return text.startswith(prefix) and text[len(prefix) :][:1] in tuple(then or "ab $")

    paths = list(paths_until(model, stops, prefix.startswith, start))
    if typed and model.tokenizer.kind == "piece":  # a typed line opens a word, as in training
        paths = [path for path in paths if model.tokenizer.tokens[path[0]][0] == "▁"]
    return Counter(probabilities(model, paths) if paths else {})


def all_texts(model, most_tokens):
    """Finished or not."""
    tokens = range(3, len(model.tokenizer))
    paths = (p for n in range(most_tokens + 1) for p in itertools.product(tokens, repeat=n))
    return {spelt(model, path) for path in paths}


def samples(model, prompt="", **options):
    made = generate(model, Prompt(model, prompt), Sampling(**options), 0)
    return [item for item in made if isinstance(item, Sample)]
