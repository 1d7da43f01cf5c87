"""The first process of a machine. It starts the helpers there, and speaks to the other machines.

On the first machine it is the leader: it alone reads the text, validates, writes and draws.
"""

import contextlib
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import distributed

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.network.forward import cell_mark
from rnnlm_cli.network.modules import to_arrays
from rnnlm_cli.network.runtime import training_on
from rnnlm_cli.system import default_threads, deferred_interrupts, torchrun_placement
from rnnlm_cli.training.fit.language_loss import LanguageLoss
from rnnlm_cli.training.fit.learner import Lesson, Outcome
from rnnlm_cli.training.team.board import Board
from rnnlm_cli.training.team.processes import (
    Helpers,
    WorkerLostError,
    count_processes,
    workers_on_a_machine,
)
from rnnlm_cli.training.team.worker import (
    Worker,
    briefed_objective,
    decode,
    encode,
    encode_lesson,
)

# Other machines wait this long while the leader prepares or validates. A death is noticed at once.
_PATIENCE = timedelta(hours=2)


class Head(Worker):
    def __init__(self, objective: LanguageLoss, helpers: Helpers, batch_tokens: int) -> None:
        processes = count_processes(objective.settings)
        device = objective.network.device.type
        if device != "cpu":  # each needs a card of its own
            may_choose = device == "cuda" and ":" not in objective.settings.device
            processes = min(processes, torch.cuda.device_count()) if may_choose else 1
        super().__init__(objective, torchrun_placement()._replace(local_size=processes))
        self._objective, self._helpers, self._batch_tokens = objective, helpers, batch_tokens
        self._threads = max(1, self.settings.threads // workers_on_a_machine(self.settings))

    def briefing(self, **own_settings: object) -> bytes:
        return encode(
            self._objective.vocabulary._asdict(),
            settings=self.settings.values() | own_settings,
            cell_mark=cell_mark(self.settings.cell),
            batch_tokens=self._batch_tokens,
            placement=self.placement,
        )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        helpers = self._helpers
        try:
            self._make_board(helpers.handle)
            self._start_helpers()
        except (WorkerLostError, OSError):
            said = helpers.last_words()
            warn(f"A worker could not start, so training goes on in one process.{said}")
            helpers.keep(0)
            self.placement = self.placement._replace(local_size=1)
            self._make_board("")
        try:
            with training_on(self._threads):
                yield
        except WorkerLostError as error:
            raise WorkerLostError(f"{error}{helpers.last_words()}") from error
        finally:
            helpers.keep(0)

    def _make_board(self, handle: str) -> None:
        self.board = Board(handle, self._objective, self.optimizer, self._batch_tokens)
        self.board.share_weights(is_first=True)

    def _start_helpers(self) -> None:
        self._helpers.keep(self.placement.local_size - 1)
        briefing = self.briefing(threads=self._threads, device=self.objective.network.device.type)
        for local_rank, pipe in enumerate(self._helpers.pipes, start=1):
            pipe.send(b"%d" % local_rank)
            pipe.send(briefing)
        self._wait_for_helpers()

    def _wait_for_helpers(self) -> None:
        for pipe in self._helpers.pipes:
            pipe.receive()

    def carry_out(self, order: bytes) -> Outcome | None:
        self.board.lesson[: len(order)] = order
        for pipe in self._helpers.pipes:
            pipe.send(b"%d" % len(order))
        outcome = super().carry_out(order)
        self._wait_for_helpers()
        return outcome

    def meet(self, after_posting: bool = False) -> None:
        self._wait_for_helpers()
        if after_posting and self.placement.machines > 1:
            self._exchange_slots()
        for pipe in self._helpers.pipes:
            pipe.send()

    def _exchange_slots(self) -> None:
        """Each machine has a copy of the weights, and makes the same update."""
        for worker in range(self.busy_workers):
            machine = worker % self.placement.machines
            if machine == self.placement.machine:
                _tell_machines(encode(self.board.slot(worker)))
            else:
                arrays, _ = decode(_hear_from(machine))
                self.board.fill_slot(worker, {n: torch.from_numpy(a) for n, a in arrays.items()})


class Leader(Head):
    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with _joining_machines(), super().working():
            if self.placement.machines > 1:
                _tell_machines(self.briefing())
                _tell_machines(encode(to_arrays(self.board.own)))
            yield
            _tell_machines(b"")  # that is all

    def learn(self, lesson: Lesson) -> Outcome:
        order = encode_lesson(lesson)
        _tell_machines(order)
        outcome = self.carry_out(order)
        assert outcome
        return outcome._replace(state=self.board.state(self.busy_workers))

    def forget(self, share: float) -> None:
        order = encode({}, forget=share)
        _tell_machines(order)
        self.carry_out(order)


def follow_leader() -> None:
    """All that another machine does under torchrun. It needs no text, and writes no file."""
    with _joining_machines(), Helpers() as helpers:
        objective, facts = briefed_objective(_hear_from(0), threads=default_threads())
        head = Head(objective, helpers, facts["batch_tokens"])
        own = objective.network.state_dict() | head.optimizer.state()
        for name, array in decode(_hear_from(0))[0].items():
            own[name].copy_(torch.from_numpy(array))
        with head.working(), deferred_interrupts():  # the leader first saves a checkpoint
            while order := _hear_from(0):
                head.carry_out(order)


@contextlib.contextmanager
def _joining_machines() -> Iterator[None]:
    placement = torchrun_placement()
    if placement.machines == 1:
        yield
        return
    if not distributed.is_available():
        raise InputError("This build of torch cannot train on several machines.")
    with _noticing_losses():
        distributed.init_process_group(
            "gloo", rank=placement.machine, world_size=placement.machines, timeout=_PATIENCE
        )
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _tell_machines(message: bytes) -> None:
    placement = torchrun_placement()
    if placement.machines > 1:
        with _noticing_losses():
            distributed.broadcast(torch.tensor([len(message)]), placement.machine)
            distributed.broadcast(torch.tensor(np.frombuffer(message, np.uint8)), placement.machine)


def _hear_from(machine: int) -> bytes:
    with _noticing_losses():
        length = torch.tensor([0])
        distributed.broadcast(length, machine)
        message = torch.empty(int(length), dtype=torch.uint8)
        distributed.broadcast(message, machine)
    return message.numpy().tobytes()


@contextlib.contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:300].rstrip(".")
        raise WorkerLostError(f"A machine has stopped or cannot be reached: {cause}.") from error
