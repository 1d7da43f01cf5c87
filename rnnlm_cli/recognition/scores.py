"""A recogniser's scores: a `[frames, labels]` array for each clip, read one at a time.

The search needs natural-log probabilities on their true scale, whatever the numbers were.
"""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from rnnlm_cli.arrays import Floats, Mask, log_softmax
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import STDIN, chosen_files

_MOST_NUMBERS = 500_000_000  # in one clip
_PADDING = (0, -100, -np.inf)  # what the short clips of a batch are filled up with
_HOW_TO_SAVE = (
    "Run the recogniser, and save each clip's [frames, labels] scores with numpy.save or savez."
)

_TOLERANCE = 0.02  # scores are often saved in 16 bits
_ROUGH_TOLERANCE = 0.1  # for probabilities that were rounded, or that lack the smallest
_EXACT = 0.002
_USUAL_TOTALS = (100, 255)
_WIDEST_GAP = 60  # between the best logit of a usual frame and its middle one
_WHAT_TO_SAVE = "Save the recogniser's own logits as floats, with a column for every label."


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
    try:
        with file.open("rb") as stream:
            if stream.peek(2)[:2] != b"PK":  # which every zip archive begins with
                yield file.stem, str(file), _array(stream, str(file))
                return
            archive = zipfile.ZipFile(stream)
            for name in archive.namelist():
                if not name.endswith(".npy"):
                    raise InputError(f"{file} holds {name}, which is not an array. {_HOW_TO_SAVE}")
                place = f"{file}, clip {name.removesuffix('.npy')}"
                yield name.removesuffix(".npy"), place, _array(archive.open(name), place)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}.") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{file} is not a .npy or .npz file, or it is damaged. {_HOW_TO_SAVE}"
        ) from error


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


def as_log_probs(scores: Any, place: str) -> tuple[Floats, str]:
    """From logits, log probabilities or probabilities. Also says which they were."""
    scores = as_frames(scores, place)
    if not len(scores):
        return scores, ""
    is_padding = looks_like_padding(scores)
    if is_padding[-1] and not is_padding.all():
        warn("Frames of only 0, -100 or -inf at the end of a clip are padding, and are left out.")
        scores = scores[: np.flatnonzero(~is_padding)[-1] + 1]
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


class Scale(NamedTuple):
    kind: str  # what the scores are, for the user
    factor: float | None  # that makes them natural logarithms. None for probabilities

    def log_probs(self, scores: Floats) -> Floats:
        if self.factor is not None:
            return log_softmax(scores * self.factor)
        with np.errstate(divide="ignore"):
            return np.log(scores / scores.sum(1, keepdims=True))

    def suits(self, scores: Floats) -> bool:
        """Whether later frames can be on this scale too."""
        if self.factor is None:
            return bool(scores.min() >= 0 and scores.any(1).all())
        return self.kind == "logits" or _total_error(scores * self.factor) <= _TOLERANCE


def scale_of(scores: Floats, place: str) -> Scale:
    """Each frame must have a finite highest score."""
    is_never_negative = scores.min() >= 0 and scores.max() > 0
    if is_never_negative and _are_probabilities(scores):
        is_plain = _are_near(scores.sum(1), 1, _TOLERANCE)
        return Scale("probabilities" if is_plain else "scaled probabilities", None)

    # Costs are log probabilities with the other sign.
    logs = -scores if is_never_negative else scores
    factor = _factor_to_natural_logs(logs)
    if factor:
        is_plain = factor == 1 and not is_never_negative
        kind = "log probabilities" if is_plain else "scaled log probabilities"
        return Scale(kind, -factor if is_never_negative else factor)

    if is_never_negative and scores.max() <= 1 + _TOLERANCE:
        raise InputError(
            f"{place} has only numbers from 0 to 1, but its frames have different totals, so they "
            f"are not whole probabilities. {_WHAT_TO_SAVE}"
        )
    if (is_never_negative or _are_whole(scores)) and _usual_gap(scores) > _WIDEST_GAP:
        raise InputError(
            f"{place} has numbers that are too far apart for logits, and they are not "
            f"probabilities, so their scale is unknown. {_WHAT_TO_SAVE}"
        )
    return Scale("logits", 1)


def _are_probabilities(scores: Floats) -> bool:
    """Whether the frames all have one total. Logits may too, so an unusual total needs more."""
    totals = scores.sum(1)
    total = float(np.median(totals))
    if totals.min() == 0:
        return False
    if total <= 1 + _TOLERANCE:
        return _are_near(totals, total, _ROUGH_TOLERANCE)
    tolerance = _ROUGH_TOLERANCE if _are_whole(scores) else _TOLERANCE
    if not _are_near(totals, total, tolerance):
        return False
    if any(math.isclose(total, usual, rel_tol=tolerance) for usual in _USUAL_TOTALS):
        return True
    peaks = scores.max(1)
    return bool(np.median(peaks) > total / 2 and (peaks < totals).any())


def _factor_to_natural_logs(logs: Floats) -> float | None:
    """What makes every frame's probabilities add up to 1, if some factor does."""
    peaks = logs.max(1)
    if peaks.max() > _TOLERANCE:
        return None

    def error(factor: float) -> float:
        return _total_error(logs * factor)

    if error(1) < _EXACT:
        return 1
    factors = [1, math.log(10), math.log(2)]
    # Some factor suits any one frame, so it proves something only if the frames differ.
    if error(1) > _TOLERANCE and peaks.min() < min(0, 2 * peaks.max()):
        factors.append(_factor_for_frame(logs[peaks.argmin()]))
    best = min(factors, key=error)
    return best if error(best) < _TOLERANCE else None


def _total_error(log_probs: Floats) -> float:
    """How far the frames' probabilities are from adding up to 1."""
    with np.errstate(over="ignore"):
        return float(np.abs(np.exp(log_probs).sum(1) - 1).max())


def _factor_for_frame(logs: Floats) -> float:
    """By bisection: the larger the factor, the smaller the total."""
    low, high = 1e-6, 1e3
    for _ in range(30):
        middle = math.sqrt(low * high)
        if np.exp(logs * middle).sum() > 1:
            low = middle
        else:
            high = middle
    return high


def _are_near(totals: Floats, total: float, tolerance: float) -> bool:
    return bool(np.allclose(totals, total, rtol=tolerance, atol=0))


def _are_whole(scores: Floats) -> bool:
    return bool((scores == scores.round()).all())


def _usual_gap(scores: Floats) -> float:
    gaps = scores.max(1) - np.median(scores, axis=1)
    return float(np.median(np.where(np.isfinite(gaps), gaps, 0)))
