"""A step that several processes take together. Run as a program, this file is a helper.

1. Each worker takes some of the batch's sequences, and posts their gradients on the board.
2. Each adds up all workers' gradients for its own part of the weights.
3. Each updates that part, now that the norm of the whole gradient is known.

The processes meet after each stage, and always add in the same order. So the result depends on the
number of workers, but not on their timing, or on how many processes do their work.
"""

import dataclasses
import json
import math
import os
import signal
import sys
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.network.forward import NetworkState, cell_mark
from rnnlm_cli.network.runtime import training_on
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import Placement, stop_signals, tune_process
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.language_loss import LanguageLoss, Vocabulary
from rnnlm_cli.training.fit.learner import Learner, Lesson, Outcome
from rnnlm_cli.training.team.board import Board
from rnnlm_cli.training.team.processes import Pipe, WorkerLostError


def encode(arrays: Arrays, **facts: Any) -> bytes:
    """A message to other processes. Unlike a pickle, it cannot hold code."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    as_json = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"facts": as_json})


def decode(message: bytes) -> tuple[Arrays, dict[str, Any]]:
    arrays = safetensors.numpy.load(message)
    return arrays, json.loads(arrays.pop("facts").tobytes())


def encode_lesson(lesson: Lesson) -> bytes:
    batch, state, *numbers = lesson
    parts = [part.cpu().numpy() for part in state.parts] if state else []
    arrays = dict(zip(NetworkState._fields, parts, strict=False))
    arrays |= {"inputs": batch.inputs, "targets": batch.targets}
    return encode(arrays, growth=batch.growth, numbers=numbers)


def briefed_objective(briefing: bytes, **own_settings: Any) -> tuple[LanguageLoss, dict[str, Any]]:
    """What the leader trains, made anew, and the other facts of its briefing."""
    arrays, facts = decode(briefing)
    settings = Settings(**Settings.checked(facts.pop("settings")) | own_settings)
    if cell_mark(settings.cell) != facts.pop("cell_mark"):
        raise RnnlmError(f"The cell {settings.cell} is not the same as in the first process.")
    objective = LanguageLoss(settings, Vocabulary(**arrays))
    objective.network.train()
    return objective, facts


class Worker(Learner):
    """One process. It does the work of one worker, or of several in turn."""

    board: Board

    def __init__(self, objective: LanguageLoss, placement: Placement) -> None:
        super().__init__(objective, objective.settings)
        self.placement = placement
        self._has_own_weights = objective.network.device.type != "cpu"

    def meet(self, after_posting: bool = False) -> None:
        """Wait until all processes have come this far."""
        raise NotImplementedError

    def carry_out(self, order: bytes) -> Outcome | None:
        """A lesson, or an order to forget. The outcome lacks the state."""
        arrays, facts = decode(order)
        if "forget" in facts:
            if self._has_own_weights or self.placement.local_rank == 0:
                self.optimizer.forget(facts["forget"])
            return None
        batch = Batch(arrays.pop("inputs"), arrays.pop("targets"), 0, growth=facts["growth"])
        lesson = Lesson(batch, NetworkState(**arrays) if arrays else None, *facts["numbers"])
        board, optimizer, workers = self.board, self.optimizer, self.settings.workers
        self.busy_workers = min(workers, batch.inputs.shape[1])
        mine = slice(self.placement.local_rank, None, self.placement.local_size)

        for worker in range(self.placement.machine, self.busy_workers, self.placement.machines)[
            mine
        ]:
            share = self._share_of(lesson, worker)
            loss, state = self.backpropagate(share, lesson.step * workers + worker)
            assert state
            board.post(worker, loss, optimizer.take_gradients(), state)
        self.meet(after_posting=True)

        summed = []
        for part in range(workers) if self._has_own_weights else range(workers)[mine]:
            rows = optimizer.parts[part]
            gradients = {name: board.gradient(name, self.busy_workers, rows[name]) for name in rows}
            board.squared_norms[part] = optimizer.divide(gradients, lesson.tokens)
            summed.append(gradients)
        self.meet()

        outcome = Outcome(board.loss(self.busy_workers), math.sqrt(board.squared_norms.sum()), None)
        if outcome.is_finite:
            for gradients in summed:
                self.update(gradients, lesson, outcome.gradient_norm)
        return outcome

    def _share_of(self, lesson: Lesson, worker: int) -> Lesson:
        batch, state, device = lesson.batch, lesson.state, self.objective.network.device
        width = batch.inputs.shape[1]
        columns = slice(*(width * edge // self.busy_workers for edge in (worker, worker + 1)))
        inputs, targets = batch.inputs[:, columns], batch.targets[:, columns]
        if state:
            state = state.map(lambda part: torch.tensor(part[:, columns], device=device))
        batch = dataclasses.replace(batch, inputs=inputs, targets=targets)
        return lesson._replace(batch=batch, state=state)


class Helper(Worker):
    """It keeps nothing and shows nothing, and ends when the first process of its machine does."""

    def __init__(self, pipe: Pipe, handle: str) -> None:
        self._pipe = pipe
        local_rank = int(pipe.receive())
        briefing = pipe.receive()
        device = decode(briefing)[1]["settings"]["device"]
        objective, facts = briefed_objective(
            briefing, device="cpu" if device == "cpu" else f"cuda:{local_rank}"
        )
        super().__init__(objective, Placement(*facts["placement"])._replace(local_rank=local_rank))
        self.board = Board(handle, objective, self.optimizer, facts["batch_tokens"])
        self.board.share_weights(is_first=False)

    def meet(self, after_posting: bool = False) -> None:
        self._pipe.send()
        self._pipe.receive()

    def serve(self) -> None:
        with training_on(self.settings.threads):
            while True:
                self._pipe.send()  # it is ready
                length = int(self._pipe.receive())
                self.carry_out(bytes(self.board.lesson[:length]))


if __name__ == "__main__":
    tune_process()
    for number in (signal.SIGINT, *stop_signals()):  # the leader first saves a checkpoint
        signal.signal(number, signal.SIG_IGN)
    to_leader = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a `print` in an edited cell must not get into the pipe
    try:
        Helper(Pipe(sys.stdin.buffer, to_leader), sys.argv[1]).serve()
    except WorkerLostError:
        os._exit(0)
    except RnnlmError as error:
        sys.exit(str(error))
