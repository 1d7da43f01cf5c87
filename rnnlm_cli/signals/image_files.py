"""Labelled pictures from IDX files, CSV, or a folder for each class."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    ENCODING_FLAGS,
    warn_of_idle_flags,
)
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.pictures import Pixels, open_picture, resized
from rnnlm_cli.text.readers import byte_blocks, decoded_blocks, expand
from rnnlm_cli.text.records.tables import find_separator

MAX_PIXELS = 500_000_000
_LONGEST_SIDE = 48  # of pictures from a folder, which are scaled down to it
SUFFIXES = (".png", ".jpg", ".jpeg")
_LABEL_HEADINGS = ("label", "class", "target", "digit", "y")


class Labelled(NamedTuple):
    pixels: Pixels  # [pictures, rows, columns]
    labels: NDArray[np.str_]


def read_labelled(path: Path, labels: Path | None, label_column: str, given: Given) -> Labelled:
    files = expand([path])
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        raise InputError(f"{path} is one picture. Give a folder with a folder for each class.")
    kind = "folder" if path.is_dir() else "idx" if next(byte_blocks(path))[:2] == b"\0\0" else "csv"
    if labels and kind != "idx":
        warn("--labels has no effect: only IDX pictures have a label file.")
    if kind != "csv":
        reason = "these pictures are not in a CSV file"
        warn_of_idle_flags(given, ENCODING_FLAGS, reason)
        if label_column != "auto":
            warn(f"--label-column has no effect: {reason}.")
    if kind == "folder":
        return _from_folder(path, files)
    if kind == "csv":
        return _from_csv(path, label_column, Reading.among(given))
    pixels = _idx(path, 3, "images")
    labels = labels or path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels == path or not labels.is_file():
        raise InputError(f"{path} holds no labels. Name their IDX file with --labels.")
    numbers = _idx(labels, 1, "labels")
    if len(numbers) != len(pixels):
        raise InputError(
            f"{path} has {len(pixels):,} images, and {labels} {len(numbers):,} labels."
        )
    return Labelled(pixels, numbers.astype(str))


def _idx(path: Path, dimensions: int, what: str) -> Pixels:
    data = bytearray()
    for block in byte_blocks(path):
        data += block
        _require_size(path, len(data))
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
    tops = {file.relative_to(folder).parts[0] for file in files}
    if "train" in tops and all(len(file.relative_to(folder).parts) > 2 for file in files):
        raise InputError(f"{folder} holds a split, not classes. Give {folder / 'train'}.")
    sizes = Counter(open_picture(file).shape for file in files[:: 1 + len(files) // 50])
    usual = sizes.most_common(1)[0][0]
    shrink = min(1, _LONGEST_SIDE / max(usual))
    rows, columns = (max(1, round(side * shrink)) for side in usual)
    _require_size(folder, len(files) * rows * columns)
    pixels = np.stack([resized(open_picture(file), rows, columns) for file in files])
    return Labelled(pixels, np.array([file.relative_to(folder).parts[0] for file in files]))


def _from_csv(path: Path, label_column: str, reading: Reading) -> Labelled:
    text = io.BytesIO()
    for block in decoded_blocks(path, reading):
        text.write(block.replace("\ufeff", "").encode())
        _require_size(path, text.tell() // 2)
    text.seek(0)
    head = [line.decode() for line in itertools.islice(text, 20)]
    separator = find_separator(head)
    rows = list(csv.reader(head, delimiter=separator))
    is_data = [
        len(r) > 4 and all(re.fullmatch(r"\s*[-\d.eE+]+\s*", c) for c in r[1:-1]) for r in rows
    ]
    if not any(is_data):
        raise InputError(f"{path} is neither IDX nor a CSV with a label and pixels in each row.")
    above = is_data.index(True)
    if rows[above][1:4] in (["1", "2", "3"], ["0", "1", "2"]) and rows[above][-2] == str(
        int(rows[above][1]) + len(rows[above]) - 3
    ):
        above += 1  # pandas heads its columns 0, 1, 2...
    header = next((r for r in reversed(rows[:above]) if len(r) > 4 and r[1]), None)
    text.seek(0)
    try:
        cells = pd.read_csv(
            text, sep=separator, header=None, skiprows=above, skip_blank_lines=False,
            skipinitialspace=True, low_memory=False, keep_default_na=False, na_values=[""],
        )  # fmt: skip
    except pd.errors.ParserError as error:
        raise InputError(f"{path} has rows of different lengths ({str(error).strip()}).") from error
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    side = math.isqrt(cells.shape[1] - 1)
    if side * side + 1 != cells.shape[1]:
        raise InputError(
            f"{path} has {cells.shape[1]} columns, which is not a label and a square of pixels."
        )
    labels = cells.pop(cells.columns[_label_end(path, cells, header, label_column)])
    pixels = cells.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    bad = ~((pixels >= 0) & (pixels <= 255)).all(1) | labels.isna().to_numpy()
    if bad.any():
        row = cells.index[bad.argmax()] + above + 1
        raise InputError(f"{path}, row {row}: expected a label, and pixels from 0 to 255.")
    pixels = (pixels * (255 if pixels.max() <= 1 else 1)).round().astype(np.uint8)
    names = [f"{x:.15g}" if isinstance(x, float) else str(x).strip() for x in labels]
    return Labelled(pixels.reshape(-1, side, side), np.array(names))


def _label_end(path: Path, cells: pd.DataFrame, header: list[str] | None, given: str) -> int:
    """0 or -1. Labels take a few values, none nearly always; a corner pixel does not."""
    if given != "auto":
        return 0 if given == "first" else -1
    ends = {end: cells.iloc[:, end] for end in (0, -1)}
    for found in (
        [end for end in ends if header and header[end].strip().lower() in _LABEL_HEADINGS],
        [end for end in ends if pd.to_numeric(ends[end], errors="coerce").isna().all()],
        [
            end
            for end, column in ends.items()
            if column.value_counts(normalize=True).max() < 0.9
            and column.nunique() <= min(100, max(10, len(column) // 5))
        ],
    ):
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"It is ambiguous whether the label is first or last in the rows of {path}. "
        "Say which: --label-column first, or last."
    )
