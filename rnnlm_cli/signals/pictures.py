"""Pictures: reading labelled ones, and making any other look like them.

Labelled pictures come from IDX files, a CSV file, or a folder for each class.
"""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.readers import byte_blocks, decoded_blocks, expand, lines_of
from rnnlm_cli.text.records.tables import Row, read_table

MAX_PIXELS = 500_000_000
_LONGEST_SIDE = 48  # of pictures from a folder, which are scaled down to it
SUFFIXES = (".png", ".jpg", ".jpeg")
_LABEL_HEADINGS = ("label", "class", "target", "digit", "y")
_ENDS = {"first": 0, "last": -1}  # where a row of a CSV file may have its label
_FEWEST_COLUMNS = 5  # a label and 2 × 2 pixels

Pixels = NDArray[np.uint8]
_PHOTO_SIDE = 64  # a larger picture may be a photograph or a scan
_INK = 64  # brighter than this, on a background of 0
_SAME_SHADE = 30  # shades that differ by no more than this are one background


class Labelled(NamedTuple):
    pixels: Pixels  # [pictures, rows, columns]
    labels: NDArray[np.str_]


def read_labelled(path: Path, labels: Path | None, label_column: str, reading: Reading) -> Labelled:
    files = expand([path])
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        raise InputError(f"{path} is one picture. Give a folder with a folder for each class.")
    is_idx = not path.is_dir() and next(byte_blocks(path)).startswith(b"\0\0")
    is_csv = not is_idx and not path.is_dir()
    own_flags = {"labels": labels, "label_column": label_column != "auto"}
    typed = reading.flags() | {name: value for name, value in own_flags.items() if value}
    warn_of_idle_flags(typed, is_idx=is_idx, is_csv=is_csv)
    if is_csv:
        return _from_csv(path, label_column, reading)
    return _from_idx(path, labels) if is_idx else _from_folder(path, files)


def _from_idx(path: Path, labels: Path | None) -> Labelled:
    pixels = _idx_array(path, 3, "images")
    labels = labels or path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == path or not labels.is_file():
        raise InputError(f"{path} holds no labels. Name their IDX file with --labels.")
    numbers = _idx_array(labels, 1, "labels")
    if len(numbers) != len(pixels):
        raise InputError(
            f"{path} has {len(pixels):,} images, and {labels} {len(numbers):,} labels."
        )
    return Labelled(pixels, numbers.astype(str))


def _idx_array(path: Path, dimensions: int, what: str) -> Pixels:
    data = bytearray()
    for block in byte_blocks(path):
        data += block
        _require_size(path, len(data))
    # The header is 0, 0, the type (8 is a byte), the number of dimensions, and then each size.
    start = 4 + 4 * dimensions
    if data[:4] != bytes([0, 0, 8, dimensions]) or len(data) <= start:
        raise InputError(f"{path} is not an IDX file of 8-bit {what}.")
    shape = np.frombuffer(data, ">u4", dimensions, 4).tolist()
    if len(data) - start != math.prod(shape):
        raise InputError(f"{path} is cut off or damaged: its header promises {shape[0]:,} {what}.")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def _require_size(path: Path, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Use fewer pictures.")


def _from_folder(folder: Path, files: list[Path]) -> Labelled:
    files = [f for f in files if f.suffix.lower() in SUFFIXES and f.parent != folder]
    if not files:
        raise InputError(f"{folder} needs a folder of PNG or JPEG files for each class.")
    inside = [file.relative_to(folder).parts for file in files]
    classes = [parts[0] for parts in inside]
    if "train" in classes and all(len(parts) > 2 for parts in inside):
        raise InputError(f"{folder} holds a split, not classes. Give {folder / 'train'}.")
    sizes = Counter(open_picture(file).shape for file in files[:: 1 + len(files) // 50])
    usual = sizes.most_common(1)[0][0]
    rows, columns = _scaled(usual, min(1, _LONGEST_SIDE / max(usual)))
    _require_size(folder, len(files) * rows * columns)
    pixels = np.stack([_resized(open_picture(file), rows, columns) for file in files])
    return Labelled(pixels, np.array(classes))


def _from_csv(path: Path, label_column: str, reading: Reading) -> Labelled:
    header, rows = _header_and_rows(path, reading)
    ends = []  # the first and the last cell of each row. One of them is the label
    pictures = []
    line_numbers = []
    width = 0
    for line_number, cells, *_ in rows:
        cells = list(filter(None, cells))
        width = width or len(cells)
        ends.append((cells[0].strip(), cells[-1].strip()) if cells else ("", ""))
        pictures.append(_as_numbers(cells if len(cells) == width else [""] * width))
        line_numbers.append(line_number)
        _require_size(path, len(pictures) * (width - 1))
    side = math.isqrt(width - 1)
    if side * side + 1 != width:
        raise InputError(
            f"{path} has {width} columns, which is not a label and a square of pixels."
        )
    end_columns = pd.DataFrame(ends, columns=list(_ENDS))
    if label_column == "auto":
        label_column = _find_label_column(path, end_columns, header)
    pixels = np.delete(pictures, _ENDS[label_column], axis=1)
    is_sound = ((pixels >= 0) & (pixels <= 255)).all(axis=1)
    if not is_sound.all():
        row = line_numbers[is_sound.argmin()]
        raise InputError(f"{path}, row {row}: expected a label, and pixels from 0 to 255.")
    if pixels.max() <= 1:
        pixels = pixels * 255
    labels = end_columns[label_column]
    numbers = pd.to_numeric(labels, errors="coerce")
    if numbers.notna().all():
        labels = numbers.map("{:.15g}".format)  # 7.0 is "7"
    return Labelled(pixels.round().astype(np.uint8).reshape(-1, side, side), labels.to_numpy(str))


def _header_and_rows(path: Path, reading: Reading) -> tuple[list[str], Iterator[Row]]:
    """The rows from the first picture on. The row above that is the header, if there is one."""
    rows, _ = read_table(lines_of(decoded_blocks(path, reading)), str(path))
    header = [""]
    for row in itertools.islice(rows, 20):
        cells = list(filter(None, row.cells))
        is_picture = len(cells) >= _FEWEST_COLUMNS and not np.isnan(_as_numbers(cells[1:-1])).any()
        if is_picture and not _numbers_the_columns(cells):
            return header, itertools.chain([row], rows)
        if len(cells) >= _FEWEST_COLUMNS:
            header = cells
    raise InputError(f"{path} is neither IDX nor a CSV with a label and pixels in each row.")


def _as_numbers(cells: list[str]) -> NDArray[np.float32]:
    """NaN where a cell is something else."""
    try:
        return np.array(cells, np.float32)
    except ValueError:
        return pd.to_numeric(cells, errors="coerce").astype(np.float32)


def _numbers_the_columns(row: list[str]) -> bool:
    """Whether it is a header such as pandas writes: 0, 1, 2..., with a label at either end."""
    inner = row[1:-1]
    return any(inner == [str(first + n) for n in range(len(inner))] for first in (0, 1))


def _find_label_column(path: Path, end_columns: pd.DataFrame, header: list[str]) -> str:
    """'first' or 'last', by the first sign that only one of those two columns shows."""
    named, textual, evenly_used = [], [], []
    for end, index in _ENDS.items():
        column = end_columns[end]
        if header[index].strip().lower() in _LABEL_HEADINGS:
            named.append(end)
        if pd.to_numeric(column, errors="coerce").isna().all():
            textual.append(end)
        # Labels take a few values. A corner pixel takes many, or nearly always the same one.
        has_few_values = column.nunique() <= min(100, max(10, len(column) // 5))
        if has_few_values and column.value_counts(normalize=True).max() < 0.9:
            evenly_used.append(end)
    for ends in (named, textual, evenly_used):
        if len(ends) == 1:
            return ends[0]
    raise InputError(
        f"It is ambiguous whether the label is first or last in the rows of {path}. "
        "Say which: --label-column first, or last."
    )


def open_picture(path: Path) -> Pixels:
    """In grey, upright, and with any transparency on a ground that the drawing shows against."""
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            picture = ImageOps.exif_transpose(Image.open(path))
        if picture.mode.startswith("I"):  # 16 bits a pixel
            return (np.asarray(picture) >> 8).astype(np.uint8)
        grey, alpha = np.moveaxis(np.asarray(picture.convert("RGBA").convert("LA")), 2, 0)
    except (OSError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, too large or not a picture"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    if alpha.min() == 255:
        return grey
    ground = 0 if alpha.any() and np.average(grey, weights=alpha) > 127 else 255
    return (ground + (grey - np.float32(ground)) * alpha / 255).astype(np.uint8)


def _resized(pixels: Pixels, rows: int, columns: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((columns, rows), Image.Resampling.LANCZOS))


def _scaled(shape: tuple[int, ...], factor: float) -> list[int]:
    return [max(1, round(side * factor)) for side in shape]


def _border(pixels: NDArray[Any]) -> NDArray[Any]:
    edges = [pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1]]
    return np.concatenate(edges, axis=-1)


def _centre(pixels: Pixels) -> tuple[float, float]:
    """The row and column of the centre of mass."""
    row_mass = pixels.sum(axis=1) + 1e-9  # so that a blank picture has a centre too
    column_mass = pixels.sum(axis=0) + 1e-9
    row = np.average(np.arange(len(row_mass)), weights=row_mass)
    column = np.average(np.arange(len(column_mass)), weights=column_mass)
    return float(row), float(column)


def _cropped(pixels: Pixels) -> Pixels:
    is_ink = pixels > _INK
    return pixels[_inked_span(is_ink.sum(axis=1)), _inked_span(is_ink.sum(axis=0))]


def _inked_span(ink: NDArray[Any]) -> slice:
    """The lines that hold all but the outermost hundredth of the ink, so not a stray speck."""
    first, last = np.searchsorted(ink.cumsum(), ink.sum() * np.array([0.005, 0.995]))
    return slice(first, last + 1)


@dataclass(frozen=True, kw_only=True)
class Style:
    """What the training pictures have in common."""

    rows: int
    columns: int
    ground: int | None = None  # the shade of a plain background, if they have one
    extent: int | None = None  # the size of the drawing, if it always sits in one place
    centre: tuple[float, float] = (0, 0)  # and that place

    @classmethod
    def learn(cls, pictures: Pixels) -> Self:
        _, rows, columns = pictures.shape
        sample = pictures[:: 1 + len(pictures) // 500]
        ground = int(np.median(_border(sample)))
        has_other_ground = np.abs(np.median(_border(sample), axis=1) - ground) > _SAME_SHADE
        if has_other_ground.mean() > 0.05:
            return cls(rows=rows, columns=columns)
        drawings = [_drawing(picture) for picture in sample]
        centres = np.array([_centre(drawing) for drawing in drawings])
        extents = [max(_cropped(drawing).shape) for drawing in drawings]
        same_place = (centres.std(axis=0) / (rows, columns)).max() < 0.03
        same_size = np.std(extents) < 0.06 * rows
        extent = int(np.median(extents)) if same_place and same_size else None
        centre = centres.mean(axis=0).tolist()
        return cls(rows=rows, columns=columns, ground=ground, extent=extent, centre=centre)

    def conform(self, picture: Pixels) -> Pixels:
        """The picture at the training size, and with the training background and position."""
        if self.ground is None:
            return _resized(picture, self.rows, self.columns)
        same_ground = abs(np.median(_border(picture)) - self.ground) <= _SAME_SHADE
        same_shape = picture.shape == (self.rows, self.columns)
        if same_ground and (same_shape or not self.extent):
            return _resized(picture, self.rows, self.columns)
        drawing = _drawing(picture)
        if self.extent and not same_shape:
            drawing = self._in_the_middle(_cropped(drawing), self.extent)
        ink = 255 if self.ground < 128 else 0
        ink_shares = _resized(drawing, self.rows, self.columns) / 255
        return (self.ground + ink_shares * (ink - self.ground)).round().astype(np.uint8)

    def _in_the_middle(self, drawing: Pixels, extent: int) -> Pixels:
        small = _resized(drawing, *_scaled(drawing.shape, extent / max(drawing.shape)))
        small = (small * (255 / max(1, int(small.max())))).astype(np.uint8)
        row, column = _centre(small)
        canvas = Image.new("L", (self.columns, self.rows))
        corner = round(self.centre[1] - column), round(self.centre[0] - row)
        canvas.paste(Image.fromarray(small), corner)
        return np.asarray(canvas)


def _drawing(picture: Pixels) -> Pixels:
    """Light on black at full contrast, whatever the paper was and however it was lit."""
    if min(picture.shape) > _PHOTO_SIDE:
        shrink = min(1, 4 * _PHOTO_SIDE / min(picture.shape))
        picture = _resized(picture, *_scaled(picture.shape, shrink))
        picture = picture[3:-3, 3:-3]  # a scan may have a frame
        ink = np.abs(picture - _paper(picture))
        ink = (ink - 0.15 * ink.max()).clip(min=0)  # and paper has grain
    else:
        ink = np.abs(picture - np.float32(np.median(_border(picture))))
    return (ink * (255 / max(1, ink.max()))).round().astype(np.uint8)


def _paper(picture: Pixels) -> NDArray[np.float64]:
    """The shade of the paper at each pixel, as a + b × row + c × column.

    It is fitted to the border, a few times over, each time without the pixels that look like ink.
    """
    terms = np.stack([np.ones(picture.shape), *np.indices(picture.shape)])  # 1, row, column
    border_terms = _border(terms).T
    shades = _border(picture)
    coefficients = np.array([np.median(shades), 0, 0])
    for _ in range(3):
        misses = np.abs(shades - border_terms @ coefficients)
        is_paper = misses <= 3 * np.median(misses) + 2
        coefficients = np.linalg.lstsq(border_terms[is_paper], shades[is_paper])[0]
    return np.tensordot(coefficients, terms, 1)
