"""Text to try a model on, when the user names none and the run's held-out text may be gone."""

import warnings
from collections.abc import Sequence

import numpy as np

from rnnlm_cli.errors import RnnlmWarning
from rnnlm_cli.inference.generation.sample import Sample, draw
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.texts import opening
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_SAMPLES = 64


def validation_or_written(
    model: LanguageModel, run: Run | None, tokens: int, longest: int
) -> Encoded:
    """The opening of the validation text, or else `written_text`."""
    if run and run.held_out_path("valid").exists():
        return opening(model, [run.held_out("valid")], Reading(), tokens)
    return written_text(model, longest)


def written_text(model: LanguageModel, longest: int) -> Encoded:
    """Sequences of up to `longest` tokens that the model writes, the same ones each time."""
    options = Sampling(count=_SAMPLES, max_tokens=longest, allow_unk=True)
    return as_encoded(model, written_samples(model, options, seed=0))


def written_samples(model: LanguageModel, options: Sampling, seed: int) -> list[Sample]:
    with warnings.catch_warnings(action="ignore", category=RnnlmWarning):  # advice for `sample`
        return [item for item in draw(model, "", options, seed) if isinstance(item, Sample)]


def as_encoded(model: LanguageModel, samples: Sequence[Sample]) -> Encoded:
    """With the very tokens that were drawn. So a sample that was cut off has no <eos>."""
    ids = np.array([token for sample in samples for token in sample.ids], np.int64)
    lengths = np.array([len(sample.ids) for sample in samples], np.int64)
    starts = [model.tokenizer.label_id(s.label) if s.label else model.start() for s in samples]
    return Encoded(ids, lengths, np.zeros(len(ids), bool), np.array(starts, np.int64))
