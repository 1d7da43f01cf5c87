"""One validation during training."""

import math
from collections.abc import Callable

from rnnlm_cli.events import Check
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.checkpoint import Keeper, Position, Tally
from rnnlm_cli.training.fit.schedule import learning_rate
from rnnlm_cli.training.fit.task import Task


def validate(
    task: Task, settings: Settings, at: Position, keeper: Keeper, clock: Callable[[], float]
) -> Check:
    """Measure the held-out loss, and keep the weights if they are the best so far."""
    began = clock()
    loss = task.validate()
    at.check_seconds = clock() - began
    margin = task.sample_noise if at.progress >= 1 else 0.0  # the last model wins a near tie
    is_best = math.isfinite(loss) and loss <= keeper.best_loss + margin
    if is_best:
        keeper.keep_weights(task.network.saved_weights(), loss, at.step)
        at.save_seconds = clock() - began - at.check_seconds

    tally = at.tally
    at.tally = Tally()
    at.checks += 1
    return Check(
        step=at.step,
        epoch=at.tokens / task.tokens_per_epoch,
        seconds=clock(),
        tokens_trained=at.tokens,
        train_loss=tally.loss / max(1, tally.tokens),
        valid_loss=loss,
        lr=learning_rate(settings, at),
        gradient_norm=tally.gradient_norm / max(1, tally.updates),
        clipped_share=tally.clipped / max(1, tally.updates),
        best=is_best,
    )
