"""The training loop. It knows batches and a loss, not text."""

import dataclasses
import math
import shlex
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.config import Settings, parse_seconds
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.events import Check, Watcher
from rnnlm_cli.network.runtime import load_weights, mixed_precision, to_arrays
from rnnlm_cli.storage.files import read_arrays, read_facts, write_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.batches import Batch
from rnnlm_cli.training.board import open_board
from rnnlm_cli.training.checkpoint import Position, Tally, load_checkpoint, save_checkpoint
from rnnlm_cli.training.interrupts import deferred_interrupts
from rnnlm_cli.training.optimizer import Optimizer
from rnnlm_cli.training.schedule import lr_factor
from rnnlm_cli.training.task import Task
from rnnlm_cli.training.team import Team

_MOST_SKIPPED_IN_A_ROW = 20
_EXIT_SECONDS = 0.5
_TIME_USED = 0.99  # the last validation is long in a long run, and its length only a guess


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: Settings,
        run: Run,
        watcher: Watcher,
        started: float,
        checks: int,
        team: Team | None = None,
    ) -> None:
        """`started` is the `time.monotonic()` from which `--time` counts."""
        self._task, self._settings, self._run, self._watcher = task, settings, run, watcher
        self._checks, self._team = checks, team or Team()
        self._device = next(task.network.parameters()).device
        self._optimizer = Optimizer(task.network, settings)
        self._carried: Tensor | None = None
        self._skipped_in_a_row = 0
        self.at = Position()
        if run.checkpoint_path.exists():
            carried, self.at = load_checkpoint(run.checkpoint_path, task.network, self._optimizer)
            self._carried = None if carried is None else self._team.share_state(carried)
        self._started = started - self.at.seconds
        self._metrics = run.metrics()[: self.at.checks]
        logging = settings.tensorboard and self._team.leads
        self._board = open_board(run, self.at.step) if logging else None
        self.best_loss = math.inf
        if self.at.step and run.model_path.exists():
            self.best_loss = read_facts(run.model_path)["valid_loss"]

    @property
    def seconds(self) -> float:
        """Over all sittings of this run."""
        return time.monotonic() - self._started

    def fit(self) -> None:
        """Train to the end, and leave the network in eval mode with the best weights."""
        at, every = self.at, parse_seconds(self._settings.checkpoint_every)
        saved_at = self.seconds
        with deferred_interrupts() as interrupted:
            for batch in self._batches():
                began = self.seconds
                self._step(batch)
                at.progress, stopping, unsaved_seconds = self._team.largest(
                    self._progress(began), interrupted.is_set(), self.seconds - saved_at
                )
                if self._team.leads and self._check_is_due():
                    self._check()
                if stopping or unsaved_seconds >= every:
                    self._checkpoint(columns=batch.inputs.shape[1])
                    saved_at = self.seconds
                if stopping:
                    interrupt = KeyboardInterrupt()
                    if self._run.kind == "recurrent":
                        out = shlex.quote(str(self._run.path))
                        interrupt.add_note(f"Continue with: rnnlm train --resume --out {out}")
                    raise interrupt
        if not self._team.leads:
            return
        if not math.isfinite(self.best_loss):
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

    def _step(self, batch: Batch) -> None:
        at, task = self.at, self._task
        at.step += 1
        at.tokens += batch.tokens
        random = np.random.default_rng([self._settings.seed, at.step, 1])
        torch.manual_seed(int(random.integers(2**62)) + self._team.rank)

        state = self._carried if batch.continues else None
        with mixed_precision(self._device, self._settings.precision):
            terms, state = task.losses(self._team.share(batch), state, at.progress, random)
        for term in terms:  # of the sum: the mean's gradients would be too small for fp16
            term.backward(retain_graph=len(terms) > 1)
        self._carried = None if state is None else state.detach()
        loss = sum(term.item() for term in terms)
        self._update(self._team.sum_gradients(task.network.parameters(), loss), batch.tokens)
        self._optimizer.zero_grad()

    def _update(self, loss: float, tokens: int) -> None:
        # One divisor for all batches: a token in a small batch counts no more than any other.
        at, norm = self.at, self._optimizer.mean_gradient_norm(self._task.usual_batch_tokens)
        if not math.isfinite(norm + loss):
            self._carried = None
            self._skipped_in_a_row += 1
            if self._skipped_in_a_row == _MOST_SKIPPED_IN_A_ROW:
                raise self._diverged()
            return
        self._skipped_in_a_row = 0
        at.updates += 1
        with mixed_precision(self._device, self._settings.precision):
            self._optimizer.step(at.updates, self._lr(), norm)
        at.tally.loss += loss
        at.tally.tokens += tokens
        at.tally.updates += 1
        at.tally.gradient_norm += norm
        at.tally.clipped += norm > self._settings.clip
        self._watcher.stepped(at.progress, loss / tokens, tokens)

    def _lr(self) -> float:
        factor = lr_factor(self._settings.schedule, self.at.updates, self.at.progress)
        return self._settings.lr * factor

    def _progress(self, step_began: float) -> float:
        """The share of the epochs that is done, or of the time if that runs out sooner."""
        at, settings = self.at, self._settings
        progress = at.tokens / (settings.epochs * self._task.tokens_per_epoch)
        if settings.time and self._team.leads:
            step_seconds = self.seconds - step_began
            validations = self._checks - at.checks + 1.1 * self._task.final_validation_ratio
            left = _TIME_USED * parse_seconds(settings.time) - step_began - _EXIT_SECONDS
            saving = (self._checks - at.checks + 0.5) * at.save_seconds
            left -= min(
                validations * at.check_seconds + saving, left if at.progress > 0.5 else left / 2
            )
            # Spread what remains of the schedule over what remains of the time.
            share = step_seconds / left if left > step_seconds else 1
            progress = max(progress, 1 - (1 - at.progress) * (1 - share))
        return min(progress, 1.0)

    def _check_is_due(self) -> bool:
        return self.at.progress * self._checks >= self.at.checks + 1

    def _check(self) -> None:
        """Validate, keep the model if it is the best so far, and report."""
        at, network, began = self.at, self._task.network, self.seconds
        network.eval()
        loss = self._task.validate()
        at.check_seconds = self.seconds - began
        best = math.isfinite(loss) and loss <= self.best_loss
        if best:
            self._save_model(loss)
            at.save_seconds = self.seconds - began - at.check_seconds
        tally, at.tally = at.tally, Tally()
        check = Check(
            step=at.step,
            epoch=at.tokens / self._task.tokens_per_epoch,
            seconds=self.seconds,
            tokens_trained=at.tokens,
            train_loss=tally.loss / max(1, tally.tokens),
            valid_loss=loss,
            lr=self._lr(),
            gradient_norm=tally.gradient_norm / max(1, tally.updates),
            clipped_share=tally.clipped / max(1, tally.updates),
            best=best,
        )
        at.checks += 1
        self._metrics.append(dataclasses.asdict(check))
        self._run.save_metrics(self._metrics)
        if self._board:
            self._board(check)
        self._watcher.checked(check, self._task.preview() if loss < 100 else "")
        network.train()

    def _save_model(self, valid_loss: float) -> None:
        weights = to_arrays(self._task.network.state_dict())
        write_arrays(
            self._run.model_path, weights, {"valid_loss": valid_loss, "step": self.at.step}
        )
        self.best_loss = valid_loss

    def _checkpoint(self, columns: int) -> None:
        carried = None if self._carried is None else self._team.whole_state(self._carried, columns)
        if not self._team.leads:
            return
        if self.best_loss == math.inf and not self._skipped_in_a_row:
            self._save_model(math.inf)  # not yet validated, but an interrupted run is usable
        self.at.seconds = self.seconds
        network = self._task.network
        save_checkpoint(self._run.checkpoint_path, network, self._optimizer, carried, self.at)

    def _diverged(self) -> RnnlmError:
        kept = f" The last good model stays in {self._run.path}." * math.isfinite(self.best_loss)
        return RnnlmError(
            "Training diverged: the loss or its gradient is no longer a finite number. Train again "
            f"with a lower --lr (it was {self._settings.lr:g}) or --clip.{kept}"
        )
