"""After more training on the parent's own text: end up no worse than the parent."""

from collections.abc import Callable

import torch

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.packing import read_weights
from rnnlm_cli.training.fit.checkpoint import Keeper
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.ngram_part import Mixer
from rnnlm_cli.training.pack.packer import Packed, Packer
from rnnlm_cli.training.pack.rounding import Importance, Rounder
from rnnlm_cli.training.plan.size import rounded_up_size
from rnnlm_cli.training.start.origin import Start

BLEND_CHECKS = 4  # trying the blend takes about as long as so many validations
_PARENTS_SHARE = 0.4


@torch.no_grad()
def try_blend(task: LanguageTask, parent: Arrays, keeper: Keeper, watcher: Watcher) -> None:
    """Each has memorised other things, so an average of the two often beats both."""
    for name, weight in task.network.named_parameters():
        weight.lerp_(torch.from_numpy(parent[name]).to(weight), _PARENTS_SHARE)
    if task.validate() < keeper.best_loss:
        watcher.note("An average of the new weights and the earlier ones does best.")
    else:
        task.network.load_weights(keeper.best_weights())


def no_worse_than_parent(
    trained: Packed,
    after: Floats,
    before: Floats,
    start: Start,
    packer: Packer,
    mixer: Mixer,
    importance: Importance,
    log_probs_of: Callable[[Packed], Floats],
) -> tuple[Packed, Floats]:
    """The trained model or the parent in the same size, and its log probabilities.

    `after` holds the trained model's, and `before` those of the weights that it started from.
    """
    fits = packer.fits(trained)

    def beats(other: Floats) -> bool:
        mixed = mixer.mixed
        return fits and after.mean() >= other.mean() and mixed(after).mean() >= mixed(other).mean()

    if beats(before):
        return trained, after
    parent = _packed_parent(start, packer, importance)
    parents_log_probs = log_probs_of(parent)
    if beats(parents_log_probs):
        return trained, after
    if fits:
        cause = "More training did not help"
        remedy = "More text, more time or a larger --max-size may help."
    else:
        cause = "The new weights do not fit in the size"
        remedy = f"They need --max-size {rounded_up_size(packer.size_of(trained))}."
    warn(f"{cause}, so the earlier weights are kept. {remedy}")
    return parent, parents_log_probs


def _packed_parent(start: Start, packer: Packer, importance: Importance) -> Packed:
    """As it is, if that fits. Rounding it a second time would lose a little more."""
    if start.packed_weights:
        description = packer.description
        packed = packer.holding(
            read_weights(start.packed_weights, description.settings, len(description.tokenizer))
        )
        if packer.fits(packed):
            return packed
    return packer.pack(Rounder(start.weights, importance))
