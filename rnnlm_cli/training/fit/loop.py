"""The training loop. It knows batches and a loss, but no text and no run folder."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from rnnlm_cli.events import Check, Watcher
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.modules import to_arrays
from rnnlm_cli.settings.group import parse_seconds
from rnnlm_cli.system import deferred_interrupts
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.checkpoint import Checkpoint, DivergedError, Keeper, Position, Tally
from rnnlm_cli.training.fit.learner import Learner, Lesson, Objective

_MOST_SKIPPED_IN_A_ROW = 20
_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.8
_EXIT_SECONDS = 0.3
_USUAL_RESERVE = 0.06  # of the time, for validating and saving
_TIME_USED = 0.99  # the last validation is long in a long run, and its length only a guess


class Task(Objective, Protocol):
    """All that the loop knows of the work: batches, a loss and a validation."""

    tokens_per_epoch: int  # targets, whatever they are
    usual_batch_tokens: int
    checks: int = 10  # validations along the way
    final_validation_ratio: float = 0.0  # the validation after training, in units of `validate`
    # Other work after training takes so many seconds, and as long again as so many steps.
    finishing_seconds: float = 0.0
    finishing_steps: int = 0
    sample_noise: float = 0.0  # in the gap between two losses, if `validate` reads only a sample

    def batches(self, at: Position) -> Iterator[Batch]:
        """The rest of the epoch. The same position always gives the same batches."""

    def validate(self) -> float:
        """The mean loss on held-out data."""

    def preview(self) -> str:
        """A glimpse of what the network can do so far."""
        return ""

    def first_position(self) -> Position:
        return Position()

    def before_step(self) -> None:
        """A chance to change the weights."""
        return

    def share_to_forget(self, at: Position, before: Position) -> float:
        """Of what it has memorised, after the step from `before`. Above 0, the epoch ends there."""
        return 0.0


class Trainer:
    def __init__(self, task: Task, learner: Learner, keeper: Keeper, watcher: Watcher) -> None:
        settings = learner.settings
        self._task, self._network, self._settings = task, task.network, settings
        self._learner, self._keeper, self._watcher = learner, keeper, watcher
        self._carried: NetworkState | None = None  # the state in which the last batch ended
        self._skipped_in_a_row = 0
        self.at = task.first_position()
        checkpoint = keeper.resume()
        if checkpoint:
            self._restore(checkpoint)
        seconds_before = self.at.seconds
        self.budget = Budget(
            clock=lambda: seconds_before + watcher.clock(),
            seconds=parse_seconds(settings.time) if settings.time else None,
            tokens=settings.epochs * task.tokens_per_epoch,
            checks=task.checks,
            final_validation_ratio=task.final_validation_ratio,
            finishing_seconds=task.finishing_seconds,
            finishing_steps=task.finishing_steps,
        )

    def fit(self) -> None:
        """Train to the end, and leave the network in eval mode with the best weights."""
        at, budget = self.at, self.budget
        self._network.train()
        saved_at = budget.clock()
        save_every = parse_seconds(self._settings.checkpoint_every)
        with self._learner.working(), deferred_interrupts() as interrupted:
            for batch in self._batches():
                self._task.before_step()
                began, before = budget.clock(), copy.copy(at)
                self.step(batch, at)
                at.progress = budget.progress(at, began)
                self._after_step(before)
                stopping = interrupted.is_set()
                if stopping or budget.clock() - saved_at >= save_every:
                    self._checkpoint()
                    saved_at = budget.clock()
                if stopping:
                    raise KeyboardInterrupt
        if not math.isfinite(self._keeper.best_loss):
            raise self._diverged()
        at.seconds = budget.clock()
        self._keeper.keep_checkpoint(Checkpoint({}, {}, None, at))  # no step is left to take
        self._network.eval()
        self._network.load_weights(self._keeper.best_weights())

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
                at.begin_next_epoch()

    def step(self, batch: Batch, at: Position) -> None:
        at.step += 1
        at.tokens += batch.tokens
        lesson = Lesson(
            batch=batch,
            state=self._carried if batch.continues else None,
            # Not its own count: a token in a batch that fell short counts no more than others.
            tokens=batch.growth * self._task.usual_batch_tokens,
            step=at.step,
            updates=at.updates + 1,
            lr=self._learning_rate(at.updates + 1),
        )
        outcome = self._learner.learn(lesson)
        if outcome.is_finite:
            loss, norm, self._carried = outcome
            self._skipped_in_a_row = 0
            at.updates += 1
            at.tally.add(loss, batch.tokens, norm, clipped=norm > self._settings.clip)
            self._watcher.stepped(at.progress, loss / batch.tokens, batch.tokens)
        else:
            self._carried = None
            self._skipped_in_a_row += 1
            if self._skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
                raise self._diverged()

    def _learning_rate(self, updates: int) -> float:
        return self._settings.lr * lr_factor(self._settings.schedule, updates, self.at.progress)

    def _after_step(self, before: Position) -> None:
        """Validate, and let the task forget, if either is due."""
        at, task = self.at, self._task
        at.note_speed(before, task.tokens_per_epoch)
        share = task.share_to_forget(at, before)
        # For an epoch after forgetting, a validation would look bad. So it may come that early.
        early_by = at.progress_per_token * task.tokens_per_epoch if share else 0
        if self.budget.check_is_due(at, early_by):
            self._validate()
        if share:
            self._keep_unvalidated_weights()
            self._learner.forget(share)
            at.forgot_at = at.tokens
            at.begin_next_epoch()

    def _validate(self) -> None:
        """Measure the held-out loss, and keep the weights if they are the best so far."""
        at, task, keeper, clock = self.at, self._task, self._keeper, self.budget.clock
        self._network.eval()
        began = clock()
        loss = task.validate()
        at.check_seconds = clock() - began
        margin = task.sample_noise if at.progress >= 1 else 0.0  # the last model wins a near tie
        is_best = math.isfinite(loss) and loss <= keeper.best_loss + margin
        if is_best:
            keeper.keep_weights(self._network.saved_weights(), loss, at.step)
            at.save_seconds = clock() - began - at.check_seconds

        tally = at.tally
        at.tally = Tally()
        at.checks += 1
        check = Check(
            step=at.step,
            epoch=at.tokens / task.tokens_per_epoch,
            seconds=clock(),
            tokens_trained=at.tokens,
            train_loss=tally.loss / max(1, tally.tokens),
            valid_loss=loss,
            lr=self._learning_rate(at.updates),
            gradient_norm=tally.gradient_norm / max(1, tally.updates),
            clipped_share=tally.clipped / max(1, tally.updates),
            best=is_best,
        )
        keeper.log(check)
        self._watcher.checked(check, task.preview() if loss < 100 else "")
        self._network.train()

    def _keep_unvalidated_weights(self) -> None:
        """So that a run is usable even if it is interrupted before its first validation."""
        if self._keeper.best_loss == math.inf and not self._skipped_in_a_row:
            self._keeper.keep_weights(self._network.saved_weights(), math.inf, self.at.step)

    def _checkpoint(self) -> None:
        carried = self._carried.map(lambda part: part.cpu().numpy()) if self._carried else None
        if self.at.forgot_at <= 0:  # or else those from just before the forgetting are better
            self._keep_unvalidated_weights()
        self.at.seconds = self.budget.clock()
        weights = to_arrays(self._network.state_dict())
        memory = to_arrays(self._learner.optimizer.state())
        self._keeper.keep_checkpoint(Checkpoint(weights, memory, carried, self.at))

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.at = checkpoint.position
        if self.at.progress >= 1:
            return
        self._network.load_weights(checkpoint.network)
        memory = {name: torch.from_numpy(array) for name, array in checkpoint.optimizer.items()}
        self._learner.optimizer.load_state(memory)
        if checkpoint.carried:
            device = self._network.device
            self._carried = checkpoint.carried.map(lambda part: torch.tensor(part, device=device))

    def _diverged(self) -> DivergedError:
        return DivergedError(
            "Training diverged: the loss or its gradient is no longer a finite number. Train again "
            f"with a lower --lr (it was {self._settings.lr:g})."
        )


def lr_factor(schedule: str, step: int, progress: float) -> float:
    """`step` counts from 1; `progress` runs from 0 to 1."""
    if schedule == "halving":  # over 13 epochs: four at the peak, then half as much each epoch
        return 0.5 ** max(0, math.floor(13 * progress) - 3)
    return max(0.0, min(step / _WARM_UP_STEPS, 1.0, (1 - progress) / _DECAY_SHARE))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A run ends with its epochs, or with `--time` if that runs out sooner."""

    clock: Callable[[], float]  # seconds, with those before any resume
    seconds: float | None
    tokens: float
    checks: int  # validations along the way
    final_validation_ratio: float  # the one after training, in units of those
    finishing_seconds: float = 0.0  # see `Task`
    finishing_steps: int = 0

    def progress(self, at: Position, step_began: float) -> float:
        """From 0 to 1, after a step that began at that time on the clock."""
        progress = at.tokens / self.tokens
        if self.seconds:
            step_seconds = self.clock() - step_began
            checks = self.checks - at.checks  # still to come
            left = _TIME_USED * self.seconds - step_began - _EXIT_SECONDS
            # Keep time for those checks, and generously for the last validation and saving.
            reserved = (checks + 1.1 * self.final_validation_ratio) * at.check_seconds
            reserved += (checks + 1.5) * at.save_seconds
            if not at.checks:  # their times are not known yet
                reserved = _USUAL_RESERVE * self.seconds
            usual_step_seconds = step_began / max(1, at.step)
            reserved += self.finishing_seconds + self.finishing_steps * usual_step_seconds
            left -= min(reserved, left if at.progress > 0.5 else left / 2)
            # Spread what remains of the schedule over what remains of the time.
            share = step_seconds / left if left > step_seconds else 1
            progress = max(progress, 1 - (1 - at.progress) * (1 - share))
        return min(progress, 1.0)

    def check_is_due(self, at: Position, early_by: float = 0.0) -> bool:
        """All but the last may come early by so much progress, up to the gap between two."""
        is_last = at.checks + 1 >= self.checks
        head_start = 0 if is_last else min(1, early_by * self.checks)
        return at.progress * self.checks + head_start >= at.checks + 1
