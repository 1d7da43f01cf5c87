"""The training loop. It knows batches and a loss, but no text and no run folder."""

import copy
import math
from collections.abc import Iterator

import torch

from rnnlm_cli.events import Watcher
from rnnlm_cli.network.module import to_arrays
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system.interrupts import deferred_interrupts
from rnnlm_cli.training.distributed.team import Team
from rnnlm_cli.training.fit.checkpoint import Checkpoint, DivergedError, Keeper, Position
from rnnlm_cli.training.fit.epochs import Epochs, begin_next
from rnnlm_cli.training.fit.schedule import Budget
from rnnlm_cli.training.fit.step import Learner
from rnnlm_cli.training.fit.task import Batch, Task
from rnnlm_cli.training.fit.validation import validate


class Trainer:
    def __init__(
        self, task: Task, settings: Settings, keeper: Keeper, watcher: Watcher, team: Team
    ) -> None:
        self._task, self._settings = task, settings
        self._keeper, self._watcher, self._team = keeper, watcher, team
        self._learner = Learner(task, settings, team)
        self.at = task.first_position()
        checkpoint = keeper.resume()
        if checkpoint:
            self._restore(checkpoint)
        seconds_before = self.at.seconds
        self.budget = Budget(
            clock=lambda: seconds_before + watcher.clock(),
            seconds=parse_seconds(settings.time) if settings.time and team.leads else None,
            tokens=settings.epochs * task.tokens_per_epoch,
            checks=task.checks,
            final_validation_ratio=task.final_validation_ratio,
            finishing_seconds=task.finishing_seconds,
            finishing_steps=task.finishing_steps,
        )
        self._epochs = Epochs(task.tokens_per_epoch, settings)

    def fit(self) -> None:
        """Train to the end, and leave the network in eval mode with the best weights."""
        at, learner, budget, team = self.at, self._learner, self.budget, self._team
        self._task.network.train()
        saved_at = budget.clock()
        save_every = parse_seconds(self._settings.checkpoint_every)
        with deferred_interrupts() as interrupted:
            for batch in self._batches():
                self._task.before_step()
                began, before = budget.clock(), copy.copy(at)
                loss = learner.step(batch, at)
                if learner.diverged:
                    raise self._diverged()
                if not learner.skipped_in_a_row:
                    self._watcher.stepped(at.progress, loss / batch.tokens, batch.tokens)
                at.progress, stopping, unsaved_seconds = team.largest(
                    budget.progress(at, began), interrupted.is_set(), budget.clock() - saved_at
                )
                self._after_step(before)
                if stopping or unsaved_seconds >= save_every:
                    self._checkpoint(columns=batch.inputs.shape[1])
                    saved_at = budget.clock()
                if stopping:
                    raise KeyboardInterrupt
        if team.leads:
            if not math.isfinite(self._keeper.best_loss):
                raise self._diverged()
            at.seconds = budget.clock()
            self._keeper.keep_checkpoint(Checkpoint({}, {}, None, at))  # no step is left to take
            self._task.network.eval()
            self._task.network.load_weights(self._keeper.best_weights())

    def _batches(self) -> Iterator[Batch]:
        at = self.at
        while at.progress < 1:
            epoch = at.epoch
            for batch in self._task.batches(at):
                at.batch += 1
                yield batch
                if at.progress >= 1 or at.epoch > epoch:
                    break
            else:
                begin_next(at)

    def _after_step(self, before: Position) -> None:
        """Validate, and let the lookup rows forget, if either is due."""
        at = self.at
        self._epochs.note_speed(at, before)
        share = self._epochs.share_to_forget(at, before)
        # While the rows learn again, a validation would look bad. So it may come that much early.
        relearning = at.progress_per_token * self._task.tokens_per_epoch if share else 0
        if self._team.leads and self.budget.check_is_due(at, early_by=relearning):
            self._validate()
        if share:
            self._keep_unvalidated_weights()
            self._learner.optimizer.forget_rows(share)
            at.forgot_at = at.tokens
            begin_next(at)

    def _keep_unvalidated_weights(self) -> None:
        """So that a run is usable even if it is interrupted before its first validation."""
        keeper = self._keeper
        if self._team.leads and keeper.best_loss == math.inf and not self._learner.skipped_in_a_row:
            keeper.keep_weights(self._task.network.saved_weights(), math.inf, self.at.step)

    def _validate(self) -> None:
        task = self._task
        task.network.eval()
        check = validate(task, self._settings, self.at, self._keeper, self.budget.clock)
        self._keeper.log(check)
        self._watcher.checked(check, task.preview() if check.valid_loss < 100 else "")
        task.network.train()

    def _checkpoint(self, columns: int) -> None:
        learner, network = self._learner, self._task.network
        carried = None
        if learner.carried:
            whole = self._team.whole_state(learner.carried, columns)
            carried = whole.map(lambda part: part.cpu().numpy())
        if not self._team.leads:
            return
        if self.at.forgot_at <= 0:  # or else those from just before the forgetting are better
            self._keep_unvalidated_weights()
        self.at.seconds = self.budget.clock()
        weights = to_arrays(network.state_dict())
        memory = to_arrays(learner.optimizer.state())
        self._keeper.keep_checkpoint(Checkpoint(weights, memory, carried, self.at))

    def _restore(self, checkpoint: Checkpoint) -> None:
        network, learner = self._task.network, self._learner
        self.at = checkpoint.position
        if self.at.progress >= 1:
            return
        network.load_weights(checkpoint.network)
        memory = {name: torch.from_numpy(array) for name, array in checkpoint.optimizer.items()}
        learner.optimizer.load_state(memory)
        if checkpoint.carried:
            whole = checkpoint.carried.map(lambda part: torch.tensor(part, device=network.device))
            learner.carried = self._team.share_state(whole)

    def _diverged(self) -> DivergedError:
        return DivergedError(
            "Training diverged: the loss or its gradient is no longer a finite number. Train again "
            f"with a lower --lr (it was {self._settings.lr:g})."
        )
