"""Validating during training: keep the best model, and log a row of metrics."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from rnnlm_cli.events import Check, Watcher
from rnnlm_cli.network.runtime import saved_weights
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import read_facts, write_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.checkpoint import Position, Tally
from rnnlm_cli.training.fit.schedule import learning_rate
from rnnlm_cli.training.fit.task import Task

_TENSORBOARD_SCALARS = ("train_loss", "valid_loss", "lr", "gradient_norm", "clipped_share")


class Validator:
    def __init__(self, task: Task, settings: Settings, run: Run, at: Position) -> None:
        self._task, self._settings, self._run, self._at = task, settings, run, at
        self._metrics = run.metrics()[: at.checks]
        self._tensorboard: Any = None
        saved = at.step and run.model_path.exists()
        self.best_loss: float = read_facts(run.model_path)["valid_loss"] if saved else math.inf

    def check(self, clock: Callable[[], float], watcher: Watcher) -> None:
        at, task, began = self._at, self._task, clock()
        task.network.eval()
        loss = task.validate()
        at.check_seconds = clock() - began
        margin = task.sample_noise if at.progress >= 1 else 0.0  # the last model wins a near tie
        if best := math.isfinite(loss) and loss <= self.best_loss + margin:
            self.keep(loss)
            at.save_seconds = clock() - began - at.check_seconds
        tally, at.tally = at.tally, Tally()
        check = Check(
            step=at.step,
            epoch=at.tokens / task.tokens_per_epoch,
            seconds=clock(),
            tokens_trained=at.tokens,
            train_loss=tally.loss / max(1, tally.tokens),
            valid_loss=loss,
            lr=learning_rate(self._settings, at),
            gradient_norm=tally.gradient_norm / max(1, tally.updates),
            clipped_share=tally.clipped / max(1, tally.updates),
            best=best,
        )
        at.checks += 1
        self._log(check)
        watcher.checked(check, task.preview() if loss < 100 else "")
        task.network.train()

    def keep(self, valid_loss: float) -> None:
        """Save the network as the run's model."""
        facts = {"valid_loss": valid_loss, "step": self._at.step}
        write_arrays(self._run.model_path, saved_weights(self._task.network), facts)
        self.best_loss = valid_loss

    def _log(self, check: Check) -> None:
        self._metrics.append(dataclasses.asdict(check))
        self._run.save_metrics(self._metrics)
        if self._settings.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            if not self._tensorboard:  # hides later events, from a sitting that was cut short
                self._tensorboard = SummaryWriter(self._run.path / "tensorboard", "", check.step)
            for name in _TENSORBOARD_SCALARS:
                self._tensorboard.add_scalar(name, getattr(check, name), check.step)
            self._tensorboard.flush()
