"""All that training writes to the run folder, and reads back from it."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import InputError, RnnlmError, quoted
from rnnlm_cli.events import Check, Watcher
from rnnlm_cli.inference.reciting import held_in_vocabulary, recited
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.files import read_arrays, read_facts, write_arrays, write_atomically
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.seen import HASHES_FORMAT
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.private import load_strings
from rnnlm_cli.training.fit.checkpoint import Checkpoint, DivergedError, Keeper
from rnnlm_cli.training.job import Job, Result, Start, Text
from rnnlm_cli.training.ngram_part import NgramPart
from rnnlm_cli.training.pack.packer import Packed

_PACKED = "packed"  # among the first weights, the bytes of the parent's
_TENSORBOARD_SCALARS = ("train_loss", "valid_loss", "lr", "gradient_norm", "clipped_share")


def save_text(run: Run, text: Text) -> None:
    made = text.prepared
    run.save_tokenizer(made.corpus.tokenizer)
    for file in [*made.held_out.values(), *made.hash_files]:
        file.replace(run.path / file.name)
    write_atomically(run.sources_path, text.source_hashes.tobytes())
    write_atomically(run.spans_path, json.dumps(made.spans, separators=(",", ":")))
    run.update(
        fingerprints=made.fingerprints,
        split=dataclasses.asdict(made.split),
        outside_tokens=made.outside_tokens,
        added_tokens=len(made.added),
        added_examples=made.added[:10],
        lacks_parent_hashes=made.lacks_parent_hashes,
        lacks_parent_record=made.lacks_parent_record,
        hashes_format=HASHES_FORMAT,
        trained_share=made.trained_share,
        preparation_seconds=text.seconds,
    )


def save_job(run: Run, job: Job) -> None:
    """From now on, the run can be resumed without its text."""
    start = job.start
    write_atomically(run.config_path, job.plan.as_toml(Settings.names()))
    if start.weights:
        packed = {_PACKED: np.frombuffer(start.packed_weights, np.uint8)}
        write_arrays(run.initial_path, start.weights | packed, {})
    if start.ngram:
        write_arrays(run.ngram_path, start.ngram.table.as_arrays(), {})
        run.update(order=start.ngram.table.order, ngram_weight=start.ngram.weight)
    run.begin(
        parameters=count_parameters(job.plan.settings, len(job.corpus.tokenizer)),
        validation=job.validation,
        continues=start.continues,
        earlier_tokens=start.earlier_tokens,
        parent_recited=start.recited,
    )


def load_job(run: Run, plan: Plan) -> Job:
    record = run.record
    assert record.validation  # `save_job` put it there
    saved = SavedModel(run.path)
    weights = read_arrays(run.initial_path)[0] if run.initial_path.exists() else {}
    packed_weights = weights.pop(_PACKED).tobytes() if _PACKED in weights else b""
    has_ngram = run.ngram_path.exists()  # a helper on another machine has no copy of it
    start = Start(
        weights=weights,
        inherited="init_from" in record.paths,
        continues=record.continues,
        earlier_tokens=record.earlier_tokens,
        packed_weights=packed_weights,
        ngram=NgramPart(saved.ngram().table, record.ngram_weight) if has_ngram else None,
    )
    corpus = Corpus.open(run.work, saved.description.tokenizer)
    return Job(corpus, plan, record.validation, saved.description, start, run.is_held_out)


def save_model(run: Run, packed: Packed, result: Result) -> dict[str, str]:
    """Its file records how many private strings it gives away. Returns those, with their places."""
    strings = load_strings(run.work)
    by_network = given_away = held_in_vocabulary(packed.description.tokenizer)
    if strings:
        network = packed.network(Running.among(vars(packed.description.settings)))
        by_network = given_away = recited(network, strings, result.tokens_trained)
    if strings and packed.ngram_bytes:
        given_away = by_network | recited(packed.ngram(), strings, result.tokens_trained)
    packed = packed.described_as(
        recited=len(given_away) + run.record.parent_recited,
        recited_by_network=len(by_network) + run.record.parent_recited,
    )
    write_atomically(run.packed_path, packed.as_bytes())
    return given_away


def save_result(
    run: Run, corpus: Corpus, result: Result, model_file: Path, given_away: dict[str, str]
) -> Summary:
    record = run.record
    places = ["a string that the parent run recites"] if record.parent_recited else []
    figures = dataclasses.asdict(result)
    if not run.has_held_out_text:
        figures |= {name: None for name in figures if name.endswith("perplexity")}
        figures["valid_tokens"] = 0
    summary = Summary(
        run=run.path.resolve().name,
        trained_share=record.trained_share,
        valid_is_whole=result.valid_tokens == corpus.valid.tokens,
        epochs=result.tokens_trained / corpus.train.tokens,
        vocab_size=len(corpus.tokenizer),
        tokenizer=corpus.tokenizer.kind,
        sequence=run.settings().sequence,
        saved_bytes=model_file.stat().st_size,
        added_tokens=record.added_tokens,
        added_examples=record.added_examples,
        labels=list(corpus.tokenizer.labels) if record.kind == "recurrent" else [],
        recited=len(given_away) + record.parent_recited,
        recited_places=[*dict.fromkeys([*places, *given_away.values()])][:10],
        **figures,
    )
    run.finish(summary=summary, ngram_weight=result.mix_weight or 0.0)
    return dataclasses.replace(summary, run=str(run.path))


def finished_summary(run: Run, watcher: Watcher) -> Summary:
    assert run.record.summary
    run.remove_work()  # it may have been killed just before it did so itself
    watcher.note(f"{run.path} is already finished.")
    return dataclasses.replace(run.record.summary, run=str(run.path))


class RunKeeper(Keeper):
    """Keeps the best weights, the metrics and the checkpoint in a run folder."""

    def __init__(self, run: Run, settings: Settings) -> None:
        super().__init__()
        self._run, self._settings = run, settings
        self._metrics: list[dict[str, Any]] = []
        self._tensorboard: Any = None

    def keep_weights(self, weights: Arrays, valid_loss: float, step: int) -> None:
        write_arrays(self._run.model_path, weights, {"valid_loss": valid_loss, "step": step})
        self.best_loss = valid_loss

    def best_weights(self) -> Arrays:
        return read_arrays(self._run.model_path)[0]

    def log(self, check: Check) -> None:
        self._metrics.append(dataclasses.asdict(check))
        self._run.save_metrics(self._metrics)
        if not self._settings.tensorboard:
            return
        from torch.utils.tensorboard import SummaryWriter

        if not self._tensorboard:  # `purge_step` hides what was logged after the last checkpoint
            self._tensorboard = SummaryWriter(self._run.path / "tensorboard", purge_step=check.step)
        for name in _TENSORBOARD_SCALARS:
            self._tensorboard.add_scalar(name, getattr(check, name), check.step)
        self._tensorboard.flush()

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_arrays(self._run.checkpoint_path, *checkpoint.as_arrays())

    def resume(self) -> Checkpoint | None:
        run = self._run
        if not run.checkpoint_path.exists():
            return None
        arrays, facts = read_arrays(run.checkpoint_path)
        try:
            checkpoint = Checkpoint.from_arrays(arrays, facts, self._settings.hidden)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{run.checkpoint_path} is not a checkpoint. Delete it to start over."
            ) from error
        self._metrics = run.metrics()[: checkpoint.position.checks]
        if run.model_path.exists():
            self.best_loss = read_facts(run.model_path)["valid_loss"]
        return checkpoint


@contextlib.contextmanager
def run_keeper(run: Run, settings: Settings) -> Iterator[Keeper]:
    """If training stops early, the message says what the run folder still offers."""
    keeper = RunKeeper(run, settings)
    try:
        yield keeper
    except KeyboardInterrupt as interrupt:
        if run.record.kind == "recurrent":
            interrupt.add_note(f"Continue with: rnnlm train --resume --out {quoted(run.path)}")
        raise
    except DivergedError as error:
        if math.isfinite(keeper.best_loss):
            raise RnnlmError(f"{error} The last good model stays in {run.path}.") from error
        raise
