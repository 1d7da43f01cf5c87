"""The training loop. It knows batches and a loss, not text."""

import math
from collections.abc import Iterator

from rnnlm_cli.errors import RnnlmError, quoted
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.runtime import load_weights
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import read_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system.interrupts import deferred_interrupts
from rnnlm_cli.training.distributed.team import Team
from rnnlm_cli.training.fit.checkpoint import Position, load_checkpoint, save_checkpoint
from rnnlm_cli.training.fit.step import Learner
from rnnlm_cli.training.fit.task import Batch, Task
from rnnlm_cli.training.fit.validation import Validator
from rnnlm_cli.training.plan.budget import Budget


class Trainer:
    def __init__(
        self, task: Task, settings: Settings, run: Run, watcher: Watcher, checks: int, team: Team
    ) -> None:
        self._task, self._settings, self._run, self._team = task, settings, run, team
        self._learner, self.at = Learner(task, settings, team), Position()
        if (path := run.checkpoint_path).exists():
            carried, self.at = load_checkpoint(path, task.network, self._learner.optimizer)
            self._learner.carried = None if carried is None else team.share_state(carried)
        self.validator = Validator(task, settings, run, self.at)
        self._watcher, earlier = watcher, self.at.seconds
        self.budget = Budget(
            clock=lambda: earlier + watcher.clock(),
            seconds=parse_seconds(settings.time) if settings.time and team.leads else None,
            tokens=settings.epochs * task.tokens_per_epoch,
            checks=checks,
            final_validation_ratio=task.final_validation_ratio,
        )

    def fit(self) -> None:
        """Train to the end, and leave the network in eval mode with the best weights."""
        at, learner, budget, team = self.at, self._learner, self.budget, self._team
        saved_at, every = budget.clock(), parse_seconds(self._settings.checkpoint_every)
        with deferred_interrupts() as interrupted:
            for batch in self._batches():
                began = budget.clock()
                loss = learner.step(batch, at)
                if learner.diverged:
                    raise self._diverged()
                if not learner.skipped_in_a_row:
                    self._watcher.stepped(at.progress, loss / batch.tokens, batch.tokens)
                at.progress, stopping, unsaved_seconds = team.largest(
                    budget.progress(at, began), interrupted.is_set(), budget.clock() - saved_at
                )
                if team.leads and budget.check_is_due(at):
                    self.validator.check(budget.clock, self._watcher)
                if stopping or unsaved_seconds >= every:
                    self._checkpoint(columns=batch.inputs.shape[1])
                    saved_at = budget.clock()
                if stopping:
                    raise self._interrupted()
        if team.leads:
            if not math.isfinite(self.validator.best_loss):
                raise self._diverged()
            load_weights(self._task.network.eval(), read_arrays(self._run.model_path)[0])

    def _batches(self) -> Iterator[Batch]:
        at = self.at
        while at.progress < 1:
            for batch in self._task.batches(at.epoch, at.batch):
                at.batch += 1
                yield batch
                if at.progress >= 1:
                    return
            at.epoch, at.batch = at.epoch + 1, 0

    def _checkpoint(self, columns: int) -> None:
        learner, path = self._learner, self._run.checkpoint_path
        state = (
            None if learner.carried is None else self._team.whole_state(learner.carried, columns)
        )
        if self._team.leads:
            if self.validator.best_loss == math.inf and not learner.skipped_in_a_row:
                self.validator.keep(math.inf)  # not yet validated, but an interrupted run is usable
            self.at.seconds = self.budget.clock()
            save_checkpoint(path, self._task.network, learner.optimizer, state, self.at)

    def _interrupted(self) -> KeyboardInterrupt:
        interrupt, out = KeyboardInterrupt(), quoted(self._run.path)
        if self._run.record.kind == "recurrent":
            interrupt.add_note(f"Continue with: rnnlm train --resume --out {out}")
        return interrupt

    def _diverged(self) -> RnnlmError:
        kept = math.isfinite(self.validator.best_loss)
        return RnnlmError(
            "Training diverged: the loss or its gradient is no longer a finite number. Train again "
            f"with a lower --lr (it was {self._settings.lr:g})."
            + f" The last good model stays in {self._run.path}."
            * kept
        )
