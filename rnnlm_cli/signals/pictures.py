"""Any picture, made to look like those that a network was trained on."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rnnlm_cli.errors import InputError

Pixels = NDArray[np.uint8]
_PHOTO_SIDE = 64  # a larger picture may be a photograph or a scan
_INK = 64  # brighter than this, on a background of 0
_SAME_SHADE = 30  # shades that differ by no more than this are one background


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


def resized(pixels: Pixels, rows: int, columns: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((columns, rows), Image.Resampling.LANCZOS))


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
            return resized(picture, self.rows, self.columns)
        same_ground = abs(np.median(_border(picture)) - self.ground) <= _SAME_SHADE
        same_shape = picture.shape == (self.rows, self.columns)
        if same_ground and (same_shape or not self.extent):
            return resized(picture, self.rows, self.columns)
        drawing = _drawing(picture)
        if self.extent and not same_shape:
            drawing = self._in_the_middle(_cropped(drawing), self.extent)
        ink = 255 if self.ground < 128 else 0
        ink_shares = resized(drawing, self.rows, self.columns) / 255
        return (self.ground + ink_shares * (ink - self.ground)).round().astype(np.uint8)

    def _in_the_middle(self, drawing: Pixels, extent: int) -> Pixels:
        rows, columns = (max(1, round(n * extent / max(drawing.shape))) for n in drawing.shape)
        small = resized(drawing, rows, columns)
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
        rows, columns = (round(side * shrink) for side in picture.shape)
        picture = resized(picture, rows, columns)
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
