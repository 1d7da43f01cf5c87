"""Samples of a model that may have labels. Without a chosen label, each sample draws its own."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rnnlm_cli.errors import warn
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.modes import Mode

_LABELS_AT_ONCE = 256
_DOCUMENT_TOKENS = 10_000
_NOTABLE_SHARE = 0.05


def sampling_options(model: LanguageModel, options: Sampling) -> Sampling:
    if model.mode == Mode.DOCUMENT:
        return options.choose("a whole document", max_tokens=_DOCUMENT_TOKENS)
    return options


def draw(
    model: LanguageModel, typed: str, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """As `generate`, but from the text of a prompt."""
    if model.labels and model.label_blind_share > _NOTABLE_SHARE:
        remedy = "Leave out --mix." if len(model.paths) > 1 else "Use --part recurrent."
        warn(
            f"{model.label_blind_share:.0%} of this mixture knows no labels, so samples may not "
            f"keep to theirs. {remedy}"
        )
    if model.labels.lack_choice:
        yield from _with_drawn_labels(model, typed, options, seed, endless)
    else:
        yield from generate(model, _checked_prompt(model, typed), options, seed, endless)


def _checked_prompt(model: LanguageModel, typed: str) -> Prompt:
    prompt = Prompt(model, typed)
    prompt.warn_of_what_is_lost()
    return prompt


def _with_drawn_labels(
    model: LanguageModel, typed: str, options: Sampling, seed: int | None, endless: bool
) -> Iterator[str | Sample]:
    """A label is drawn by its share of the training sequences."""
    labels = list(model.labels)
    sequence_counts = np.array([model.labels.counts[label] for label in labels])
    shares = sequence_counts / sequence_counts.sum()
    random = np.random.default_rng(seed)
    prompts: dict[str, Prompt] = {}
    samples_left = math.inf if endless else options.count
    while samples_left > 0:
        indices = random.choice(len(labels), int(min(_LABELS_AT_ONCE, samples_left)), p=shares)
        drawn = [labels[index] for index in indices]
        samples_left -= len(drawn)
        # The samples of one label are made together, and handed out in the order of the draws.
        generators = {}
        for label, count in Counter(drawn).items():
            labelled = model.with_label(label)
            if label not in prompts:
                prompts[label] = _checked_prompt(labelled, typed)
            own_options = dataclasses.replace(options, count=count)
            own_seed = int(random.integers(2**63))
            generators[label] = generate(labelled, prompts[label], own_options, own_seed)
        for label in drawn:
            for item in generators[label]:
                yield item
                if isinstance(item, Sample):
                    break
