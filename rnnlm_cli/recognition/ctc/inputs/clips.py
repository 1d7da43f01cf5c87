"""A recogniser's scores: a `[frames, labels]` array for each clip, read one at a time."""

import contextlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from rnnlm_cli.arrays import Floats, Mask
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.recognition.ctc.inputs.scales import scale_of
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import STDIN, chosen_files

_MOST_NUMBERS = 500_000_000  # in one clip
_PADDING = (0, -100, -np.inf)  # what the short clips of a batch are filled up with
_HOW_TO_SAVE = (
    "Run the recogniser, and save each clip's [frames, labels] scores with numpy.save or savez."
)


class Clip(NamedTuple):
    id: str
    log_probs: Floats
    kind: str  # what the scores were


def score_files(path: Path, reading: Reading, note: Callable[[str], None]) -> list[Path]:
    if path == STDIN:
        raise InputError(f"decode needs a file or a folder, not standard input. {_HOW_TO_SAVE}")
    files = chosen_files([path], reading, note)
    if path.is_dir():
        files = [file for file in files if file.suffix.lower() in (".npy", ".npz")]
        if not files:
            raise InputError(f"The folder {path} has no .npy or .npz files. {_HOW_TO_SAVE}")
    return files


def read_clips(files: list[Path]) -> Iterator[Clip]:
    """A clip's id is its name in an .npz file, or else the name of its .npy file."""
    places: dict[str, str] = {}
    for file in files:
        for name, place, array in _arrays(file):
            id_ = "_".join(normalise(name).split()) or "_"
            if id_ != normalise(name):
                warn("A line is `id words`, so spaces in the names of clips become _.")
            if id_ in places:
                raise InputError(f"{places[id_]} and {place} have the same id, {id_}. Rename one.")
            places[id_] = place
            yield Clip(id_, *as_log_probs(array, place))
    if not places:
        raise InputError(f"There are no clips in {some_of(files)}. {_HOW_TO_SAVE}")


def _arrays(file: Path) -> Iterator[tuple[str, str, Any]]:
    """Each array's name, its place for messages, and the array."""
    with _explaining_errors(str(file)), file.open("rb") as stream:
        is_archive = stream.read(2) == b"PK"
        stream.seek(0)
        if not is_archive:
            yield file.stem, str(file), _array(stream, str(file))
            return
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                place = f"{file}, clip {name.removesuffix('.npy')}"
                if not name.endswith(".npy"):
                    raise InputError(f"{file} holds {name}, which is not an array. {_HOW_TO_SAVE}")
                with archive.open(name) as member:
                    array = _array(member, place)
                yield name.removesuffix(".npy"), place, array


def _array(stream: IO[bytes], place: str) -> Any:
    """The header is checked first, so that nothing unsafe or huge is loaded."""
    if npy.read_magic(stream) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(stream)
    else:
        shape, _, dtype = npy.read_array_header_2_0(stream)
    if dtype.hasobject:
        raise InputError(
            f"{place} holds pickled objects, which are not safe to load. {_HOW_TO_SAVE}"
        )
    if np.prod(shape, dtype=float) * max(1, dtype.itemsize / 8) > _MOST_NUMBERS:
        raise InputError(
            f"{place} has more than {_MOST_NUMBERS:,} numbers. Cut it into shorter clips."
        )
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


@contextlib.contextmanager
def _explaining_errors(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror or error}.") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{place} is not a .npy or .npz file, or it is damaged. {_HOW_TO_SAVE}"
        ) from error


def as_log_probs(scores: Any, place: str) -> tuple[Floats, str]:
    """From logits, log probabilities or probabilities. Also says which they were."""
    scores = as_frames(scores, place)
    if not len(scores):
        return scores, ""
    scores = _without_padding(scores)
    require_finite(scores, place)
    scale = scale_of(scores, place)
    return scale.log_probs(scores), scale.kind


def as_frames(scores: Any, place: str) -> Floats:
    """A `[frames, labels]` array of floats."""
    if hasattr(scores, "detach"):  # a tensor of torch
        scores = scores.detach().cpu().float()
    try:
        scores = np.asarray(scores)
    except ValueError as error:
        raise InputError(f"In {place}, the frames have different lengths.") from error
    if scores.dtype.kind not in "fiu":
        raise InputError(f"{place} must be an array of numbers, not of {scores.dtype.name}.")
    if scores.ndim == 3 and 1 in scores.shape[:2]:  # a batch of one
        scores = scores[0] if len(scores) == 1 else scores[:, 0]
    if scores.shape == (0,):
        scores = scores.reshape(0, 0)
    if scores.ndim != 2 or (len(scores) and not scores.shape[1]):
        message = f"{place} has the shape {list(scores.shape)}, not [frames, labels]."
        if scores.ndim == 3:
            message += " Give each clip of a batch on its own."
        raise InputError(message)
    return np.ascontiguousarray(scores, np.result_type(scores.dtype, np.float32))


def looks_like_padding(scores: Floats) -> Mask:
    peaks = scores.max(1)
    return np.isin(peaks, _PADDING) & (peaks == scores.min(1))


def _without_padding(scores: Floats) -> Floats:
    is_padding = looks_like_padding(scores)
    if is_padding.all() or not is_padding[-1]:
        return scores
    warn("Frames of only 0, -100 or -inf at the end of a clip are padding, and are left out.")
    last_real_frame = np.flatnonzero(~is_padding)[-1]
    return scores[: last_real_frame + 1]


def require_finite(scores: Floats, place: str, earlier_frames: int = 0) -> None:
    """A score of -inf is fine, as long as the frame has a finite one too."""
    peaks = scores.max(1)
    bad_frames = np.flatnonzero(~np.isfinite(peaks))
    if len(bad_frames):
        what = "NaN" if np.isnan(peaks[bad_frames[0]]) else "infinite scores"
        raise InputError(
            f"{place} has {what} in frame {earlier_frames + bad_frames[0]}, counted from 0. Run "
            "the recogniser again; 32-bit numbers often cure this."
        )
