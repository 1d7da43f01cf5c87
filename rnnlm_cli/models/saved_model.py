"""A model on disk, in a run folder or a .rnnlm file, and the parts that it has."""

import dataclasses
from functools import cached_property
from pathlib import Path

from rnnlm_cli.errors import InputError
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.packing import PackedWeights, read_weights, unpacked_bytes
from rnnlm_cli.network.weights import weight_shapes
from rnnlm_cli.ngram.packing import read_table
from rnnlm_cli.ngram.table import Table
from rnnlm_cli.settings.training import Running, Settings, Shape
from rnnlm_cli.storage.files import read_arrays
from rnnlm_cli.storage.model_file import Description, ModelFile, is_model_file
from rnnlm_cli.storage.run import Run

_ENTRY_BYTES = 16  # of an n-gram in memory: its key, its probability and its back-off


def is_arpa(path: Path) -> bool:
    """Any other file that is given as a model is read as one."""
    return path.is_file() and not is_model_file(path)


class SavedModel:
    """A finished recurrent run has both a `run` and a `file`. Anything else has one of them."""

    def __init__(self, path: Path, *kinds: str) -> None:
        """`kinds` are those that a run may have."""
        self.path = path
        self.run = None if is_model_file(path) else Run.open(path, *kinds)

    @cached_property
    def file(self) -> ModelFile | None:
        if not self.run:
            return ModelFile(self.path)
        return ModelFile(self.run.require_model()) if self.run.is_packed else None

    @cached_property
    def description(self) -> Description:
        """With all settings of a run. The shape is that of the weights as they are now."""
        if not self.run:
            assert self.file
            return self.file.description
        settings, record = self.run.settings(), self.run.record
        if self.file:
            settings = dataclasses.replace(settings, **self.file.description.settings.values(Shape))
            return dataclasses.replace(self.file.description, settings=settings)
        tokenizer = self.run.tokenizer()
        return Description(
            settings=settings,
            tokenizer=tokenizer,
            has_own_tokens=tokenizer.is_learnt and not record.outside_tokens,
            ngram_weight=record.ngram_weight,
        )

    @property
    def settings(self) -> Settings:
        return self.description.settings

    @property
    def size_bytes(self) -> int:
        return self.run.saved_bytes if self.run else self.path.stat().st_size

    @property
    def parts(self) -> list[str]:
        if self.run and self.run.record.kind == "ngram":
            return ["ngram"]
        has_ngram = self.run.record.order if self.run else self.description.ngram_entries
        return ["recurrent", "ngram"] if has_ngram else ["recurrent"]

    def packed_weights(self) -> PackedWeights:
        assert self.file
        shape, vocab_size = self.settings, len(self.description.tokenizer)
        with self.file.reading():
            self.file.require_room(unpacked_bytes(shape, vocab_size))
            return read_weights(self.file.weights, shape, vocab_size)

    def network(self, running: Running) -> RecurrentModel:
        if self.file:
            tokenizer = self.description.tokenizer
            weights = self.packed_weights().arrays(self.settings, len(tokenizer))
            with self.file.reading():
                return RecurrentModel(self.settings, tokenizer, weights, running)
        assert self.run
        weights, _ = read_arrays(self.run.require_model())
        tokenizer = self.description.tokenizer
        shapes = {name: array.shape for name, array in weights.items()}
        if shapes != weight_shapes(self.settings, len(tokenizer)):
            raise InputError(
                f"{self.run.model_path} does not fit the config.toml and tokenizer.json beside it. "
                "Restore the run's own files, or train again."
            )
        return RecurrentModel(self.settings, tokenizer, weights, running)

    def ngram(self) -> NgramModel:
        table, tokenizer = self._table(), self.description.tokenizer
        return NgramModel(table, tokenizer, self.settings.sequence, from_run=True)

    def _table(self) -> Table:
        if self.file:
            entries = self.description.ngram_entries
            with self.file.reading():
                self.file.require_room(_ENTRY_BYTES * sum(entries))
                return read_table(self.file.ngram, entries)
        run = self.run
        assert run
        path = run.require_model() if self.parts == ["ngram"] else run.verified(run.ngram_path)
        arrays, _ = read_arrays(path)
        if len(arrays.get("1.keys", ())) != len(self.description.tokenizer) + 1:
            raise InputError(f"{path} is not this run's model. Restore it from a copy.")
        return Table.from_arrays(arrays)
