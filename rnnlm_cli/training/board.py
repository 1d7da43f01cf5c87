"""`--tensorboard`: the rows of metrics.jsonl, as TensorBoard events too."""

from collections.abc import Callable

from rnnlm_cli.errors import needing_extra
from rnnlm_cli.events import Check
from rnnlm_cli.storage.run import Run

_SCALARS = ("train_loss", "valid_loss", "lr", "gradient_norm", "clipped_share")


def open_board(run: Run, step: int) -> Callable[[Check], None]:
    """Events after `step`, from a sitting that was cut short, are hidden."""
    with needing_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(run.path / "tensorboard", purge_step=step + 1)

    def log(check: Check) -> None:
        for name in _SCALARS:
            writer.add_scalar(name, getattr(check, name), check.step)
        writer.flush()

    return log
