"""Labelled pictures from IDX files, CSV, or a folder for each class."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.pictures import Pixels, open_picture, resized
from rnnlm_cli.text.readers import byte_blocks, decoded_blocks, expand, lines_of
from rnnlm_cli.text.records.tables import Row, read_table

MAX_PIXELS = 500_000_000
_LONGEST_SIDE = 48  # of pictures from a folder, which are scaled down to it
SUFFIXES = (".png", ".jpg", ".jpeg")
_LABEL_HEADINGS = ("label", "class", "target", "digit", "y")
_ENDS = {"first": 0, "last": -1}  # where a row of a CSV file may have its label
_FEWEST_COLUMNS = 5  # a label and 2 × 2 pixels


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
    shrink = min(1, _LONGEST_SIDE / max(usual))
    rows, columns = (max(1, round(side * shrink)) for side in usual)
    _require_size(folder, len(files) * rows * columns)
    pixels = np.stack([resized(open_picture(file), rows, columns) for file in files])
    return Labelled(pixels, np.array(classes))


def _from_csv(path: Path, label_column: str, reading: Reading) -> Labelled:
    header, rows = _header_and_rows(path, reading)
    ends = []  # the first and the last cell of each row. One of them is the label
    pictures = []
    line_numbers = []
    width = 0
    for line_number, cells, _ in rows:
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
