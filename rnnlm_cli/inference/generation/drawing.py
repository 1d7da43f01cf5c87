"""Samples of a model that may have labels. Without a chosen label, each sample draws its own."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from rnnlm_cli.errors import warn
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Sampling

_ROUND = 256  # labels drawn at once
_DOCUMENT_TOKENS = 10_000
_NOTABLE_SHARE = 0.05


def sampling_options(model: LanguageModel, given: Given) -> Sampling:
    return Sampling.among(
        {"max_tokens": _DOCUMENT_TOKENS} | given if model.sequence == "document" else given
    )


def draw(
    model: LanguageModel, typed: str, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """As `generate`. A label is drawn by its share of the training sequences."""

    @cache
    def prompted(label: str | None) -> tuple[LanguageModel, Prompt]:
        chosen = model.with_label(label) if label else model
        prompt = Prompt(chosen, typed)
        prompt.warn_of_what_is_lost()
        return chosen, prompt

    if model.labels and (share := model.label_blind_share) > _NOTABLE_SHARE:
        warn(
            f"{share:.0%} of this mixture knows no labels, so samples may not keep to theirs. "
            "Use --part recurrent, or leave out --mix."
        )
    if model.label or not model.labels:
        yield from generate(*prompted(None), options, seed, endless)
        return
    names, counts = list(model.labels), np.array([count for _, count in model.labels.values()])
    random, left = np.random.default_rng(seed), math.inf if endless else options.count
    while left > 0:
        drawn = random.choice(len(names), int(min(_ROUND, left)), p=counts / counts.sum()).tolist()
        left -= len(drawn)
        streams = {
            index: generate(
                *prompted(names[index]),
                dataclasses.replace(options, count=count),
                int(random.integers(2**63)),
            )
            for index, count in Counter(drawn).items()
        }
        for index in drawn:
            for item in streams[index]:
                yield item
                if isinstance(item, Sample):
                    break
