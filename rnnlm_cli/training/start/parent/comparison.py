"""After more training on the parent's own text: end up no worse than the parent."""

import torch

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.errors import warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.checkpoint import Keeper
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.ngram_part import Mixer

BLEND_CHECKS = 4  # trying the blend takes about as long as so many validations
_PARENTS_SHARE = 0.4


def no_worse_than_parent(
    task: LanguageTask,
    parent: Arrays,
    before: Floats,
    text: Encoded,
    mixer: Mixer,
    keeper: Keeper,
    watcher: Watcher,
) -> Floats:
    """Keep the new weights, the parent's or a blend. Returns their log probabilities for `text`.

    `before` holds the parent's.
    """
    _try_a_blend(task, parent, keeper, watcher)
    after = task.log_probs(text)
    if after.mean() >= before.mean() and mixer.mixed(after).mean() >= mixer.mixed(before).mean():
        return after
    warn(
        "More training did not help, so this run keeps its parent's weights. More text or a larger "
        "model may help."
    )
    keeper.keep_weights(parent, -float(before.mean()), step=0)
    return before


@torch.no_grad()
def _try_a_blend(task: LanguageTask, parent: Arrays, keeper: Keeper, watcher: Watcher) -> None:
    """Each has memorised other things, so an average of the two often beats both."""
    for name, weight in task.network.named_parameters():
        weight.lerp_(torch.from_numpy(parent[name]).to(weight), _PARENTS_SHARE)
    loss = task.validate()
    if loss < keeper.best_loss:
        keeper.keep_weights(task.network.saved_weights(), loss, step=0)
        watcher.note("An average of the new weights and the parent's does best, so it is kept.")
    task.network.load_weights(keeper.best_weights())
