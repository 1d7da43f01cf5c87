"""All that training writes to the run folder, and reads back from it."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.errors import InputError, RnnlmError, quoted
from rnnlm_cli.events import Check, Watcher, perplexity
from rnnlm_cli.inference.reciting import held_in_vocabulary, recited
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage import older
from rnnlm_cli.storage.files import read_arrays, read_facts, write_arrays, write_atomically
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run, portable
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.private import load_strings
from rnnlm_cli.training.fit.checkpoint import Checkpoint, DivergedError, Keeper
from rnnlm_cli.training.packing import Packed
from rnnlm_cli.training.team.processes import WorkerLostError

_TENSORBOARD_SCALARS = ("train_loss", "valid_loss", "lr", "gradient_norm", "clipped_share")


def as_setting(path: Path) -> str:
    """A path as the value of `--tokenizer`: not absolute, and not one of its keywords."""
    name = portable(path, Path()) if path.is_absolute() else str(path)
    return f"./{name}" if name.lower() in ("auto", *LEARNT_TOKENIZERS) else name


def without_absolute_paths(settings: Settings, inputs: Inputs) -> Settings:
    """A run stores its settings."""

    def within_corpus(glob: str) -> str:
        for folder in filter(None, [*inputs.corpus, inputs.valid, inputs.test]):
            if Path(glob).is_absolute() and Path(glob).is_relative_to(folder.absolute()):
                return Path(glob).relative_to(folder.absolute()).as_posix()
        return glob

    if Path(settings.tokenizer).is_absolute():
        settings = dataclasses.replace(settings, tokenizer=as_setting(Path(settings.tokenizer)))
    return dataclasses.replace(settings, exclude=tuple(map(within_corpus, settings.exclude)))


def all_inputs(inputs: Inputs, files: dict[str, list[Path]], settings: Settings) -> list[Path]:
    """All that a run is made from, with the corpus first."""
    texts = [file for some in files.values() for file in some]
    return [*inputs.corpus, *texts, *filter(None, [inputs.init_from, settings.tokenizer_file])]


def begin_run(
    inputs: Inputs, files: dict[str, list[Path]], settings: Settings, out: Path | None, kind: str
) -> contextlib.AbstractContextManager[Run]:
    given = {name: getattr(settings, name) for name in settings.reasons}
    sources = all_inputs(inputs, files, settings)
    return new_run(out, sources, kind, paths=inputs.as_record(), given=given)


def save_model(run: Run, packed: Packed, tokens_trained: int) -> dict[str, str]:
    """Its file records how many private strings it gives away. Returns those, with their places."""
    strings = load_strings(run.work)
    by_network = given_away = held_in_vocabulary(packed.description.tokenizer)
    if strings:
        network = packed.network(packed.description.settings)
        by_network = given_away = recited(network, strings, tokens_trained)
    if strings and packed.ngram_bytes:
        given_away = by_network | recited(packed.ngram(), strings, tokens_trained)
    packed = packed.described_as(
        recited=len(given_away) + run.record.parent_recited,
        recited_by_network=len(by_network) + run.record.parent_recited,
    )
    write_atomically(run.packed_path, packed.as_bytes())
    return given_away


def summarise(
    corpus: Corpus, settings: Settings, log_probs: Floats, tokens_trained: int, **figures: Any
) -> Summary:
    """Of any model, from its log probabilities of the validation text."""
    return Summary(
        run="",
        valid_perplexity=perplexity(-float(log_probs.mean())),
        valid_tokens=len(log_probs),
        valid_is_whole=len(log_probs) == corpus.valid.tokens,
        tokens_trained=tokens_trained,
        epochs=tokens_trained / corpus.train.tokens,
        vocab_size=len(corpus.tokenizer),
        tokenizer=corpus.tokenizer.kind,
        sequence=settings.sequence,
        **figures,
    )


def finish(run: Run, summary: Summary, model_file: Path, given_away: dict[str, str]) -> Summary:
    """Add what the run folder knows to the figures of training, and record them."""
    record = run.record
    if not run.has_held_out_text:
        figures: dict[str, Any] = {
            name: None for name in vars(summary) if name.endswith("perplexity")
        }
        summary = dataclasses.replace(summary, **figures, valid_tokens=0, valid_is_whole=True)
    places = ["a string that the parent run recites"] if record.parent_recited else []
    summary = dataclasses.replace(
        summary,
        run=run.path.resolve().name,
        trained_share=record.trained_share,
        saved_bytes=model_file.stat().st_size,
        added_tokens=record.added_tokens,
        added_examples=record.added_examples,
        recited=len(given_away) + record.parent_recited,
        recited_places=[*dict.fromkeys([*places, *given_away.values()])][:10],
    )
    run.finish(summary=summary, ngram_weight=summary.mix_weight or 0.0)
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
            arrays = older.checkpoint_arrays(arrays, self._settings.hidden)
            checkpoint = Checkpoint.from_arrays(arrays, facts)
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
    advice = f"Continue with: rnnlm train --resume --out {quoted(run.path)}"
    try:
        yield keeper
    except KeyboardInterrupt as interrupt:
        if run.record.kind == "recurrent":
            interrupt.add_note(advice)
        raise
    except WorkerLostError as error:
        raise WorkerLostError(f"{error} The run folder is intact.\n{advice}") from error
    except DivergedError as error:
        if math.isfinite(keeper.best_loss):
            raise RnnlmError(f"{error} The last good model stays in {run.path}.") from error
        raise
