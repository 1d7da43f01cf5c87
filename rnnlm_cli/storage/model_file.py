"""The container of a .rnnlm file. docs/model-file.md describes it."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Settings, Shape
from rnnlm_cli.storage.record import FORMAT_VERSION
from rnnlm_cli.system import free_bytes
from rnnlm_cli.text.readers import first_bytes, foreign_kind
from rnnlm_cli.text.tokenizers.saved import from_dict
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

SUFFIX = ".rnnlm"
_MARK = "rnnlm model"
_MARK_WITHIN = 80  # bytes of the beginning
# All that a model needs to know of its run. No other setting is saved, since some hold paths.
KEPT_SETTINGS = (*Shape.fields(), "sequence", "lowercase", "field", "extract", "max_size")
# A file may unpack to so many times its size, or to so many bytes. Real ones reach about 20 times.
_MOST_GROWTH, _ALWAYS_ALLOWED_BYTES = 200, 50_000_000
_SIGNS_OF_DAMAGE = (
    SafetensorError, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError,
    ValueError, zlib.error,
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Description:
    """All of a model file but its numbers."""

    settings: Settings
    tokenizer: Tokenizer
    has_own_tokens: bool  # that did not come from another tool
    ngram_entries: tuple[int, ...] = ()  # at each level of the n-gram part
    ngram_weight: float = 0.0
    recited: int = 0  # private strings that it gives away
    recited_by_network: int = 0  # without the n-gram part
    cell_mark: float = 0.0  # of the equations that it was trained with, unless they are standard

    def network_alone(self) -> Self:
        return replace(self, ngram_entries=(), ngram_weight=0.0, recited=self.recited_by_network)

    def as_bytes(self) -> bytes:
        saved = vars(self) | {
            "settings": {name: getattr(self.settings, name) for name in KEPT_SETTINGS},
            "tokenizer": self.tokenizer.as_brief_dict(),
        }
        if not self.cell_mark:
            del saved["cell_mark"]
        return zlib.compress(json.dumps(saved, ensure_ascii=False, separators=(",", ":")).encode())

    @classmethod
    def from_bytes(cls, data: bytes, most_bytes: int) -> Self:
        saved = json.loads(zlib.decompressobj().decompress(data, most_bytes))
        tokenizer = from_dict(saved["tokenizer"])
        tokenizer.look_up([tokenizer.tokens[tokenizer.eos]])  # which fails if it is unusable
        if not 0 <= saved["ngram_weight"] <= 1:
            raise ValueError("impossible weight")
        return cls(
            settings=Settings(**Settings.checked(saved["settings"])),
            tokenizer=tokenizer,
            has_own_tokens=bool(saved["has_own_tokens"]),
            ngram_entries=tuple(map(int, saved["ngram_entries"])),
            ngram_weight=float(saved["ngram_weight"]),
            recited=int(saved.get("recited", 0)),
            recited_by_network=int(saved.get("recited_by_network", 0)),
            cell_mark=float(saved.get("cell_mark", 0)),
        )


def file_bytes(description: Description, weights: bytes, ngram: bytes = b"") -> bytes:
    parts = {"description": description.as_bytes(), "ngram": ngram, "weights": weights}
    facts = {"file": _MARK, "format_version": FORMAT_VERSION, "checksum": _checksum(parts)}
    arrays = {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}
    return safetensors.numpy.save(arrays, {"rnnlm": json.dumps(facts)})


def _checksum(parts: dict[str, Any]) -> str:
    """It always has eight digits, so that it cannot change the size of the file."""
    total = 0
    for name in sorted(parts):
        total = zlib.crc32(parts[name], total)
    return f"{total:08x}"


def is_model_file(path: Path) -> bool:
    """By its name, or else by how it begins."""
    if not path.is_file():
        return False
    return path.suffix.lower() == SUFFIX or _MARK.encode() in first_bytes(path, _MARK_WITHIN)


class ModelFile:
    """A file whose checksum is right. Its weights and its n-gram part are still packed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._require_our_kind()
        self.size_bytes = path.stat().st_size
        self._most_bytes = max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * self.size_bytes)
        with self.reading(), safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()["rnnlm"])
            if facts["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is from a newer rnnlm: it has format version "
                    f"{facts['format_version']}, and this one reads up to {FORMAT_VERSION}. "
                    "Upgrade rnnlm."
                )
            parts = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118
            if facts["checksum"] != _checksum(parts):
                raise ValueError("wrong checksum")
            self.description = Description.from_bytes(parts["description"], self._most_bytes)
            self.weights: bytes = parts["weights"]
            self.ngram: bytes = parts["ngram"]

    def as_bytes(self, ngram_weight: float | None) -> bytes:
        """Without an `ngram_weight`, they hold the network alone."""
        if ngram_weight is None:
            return file_bytes(self.description.network_alone(), self.weights)
        weighted = replace(self.description, ngram_weight=ngram_weight)
        return file_bytes(weighted, self.weights, self.ngram)

    def _require_our_kind(self) -> None:
        opening = first_bytes(self.path, 300)
        if _MARK.encode() not in opening:
            kind = foreign_kind(opening) if len(opening) >= _MARK_WITHIN else None
            raise InputError(
                f"{self.path} is not a model file of rnnlm"
                + (f". It is {kind}." if kind else ", or its beginning is damaged.")
            )

    def require_room(self, unpacked_bytes: int) -> None:
        """Before anything of that size is made."""
        claim = f"{self.path} says that it unpacks to {unpacked_bytes / 1e6:,.0f} MB"
        if unpacked_bytes > self._most_bytes:
            raise InputError(f"{claim}. No model file of its size does, so it is damaged.")
        if unpacked_bytes > free_bytes():
            raise InputError(f"{claim}, which is more than the free memory.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Around any unpacking: what does not fit together means a damaged file."""
        try:
            yield
        except InputError as error:
            if str(self.path) in str(error):
                raise
            raise InputError(f"{self.path} is damaged, or from a changed rnnlm. {error}") from error
        except _SIGNS_OF_DAMAGE as error:
            raise InputError(
                f"{self.path} is cut off or damaged. Restore it from a copy, or train again."
            ) from error
