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
    row, column = (np.average(np.arange(len(m)), weights=m + 1e-9) for m in map(pixels.sum, (1, 0)))
    return float(row), float(column)


def _cropped(pixels: Pixels) -> Pixels:
    """To all but the outermost hundredth of the ink, which leaves a stray speck outside."""
    spans = []
    for ink in map((pixels > _INK).sum, (1, 0)):
        first, last = np.searchsorted(ink.cumsum(), ink.sum() * np.array([0.005, 0.995]))
        spans.append(slice(first, last + 1))
    return pixels[spans[0], spans[1]]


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
        some = pictures[:: 1 + len(pictures) // 500]
        ground = int(np.median(_border(some)))
        if (np.abs(np.median(_border(some), axis=1) - ground) > 30).mean() > 0.05:
            return cls(rows=rows, columns=columns)
        drawings = [_drawing(picture) for picture in some]
        centres = np.array([_centre(drawing) for drawing in drawings])
        wander, centre = centres.std(0) / (rows, columns), centres.mean(0).tolist()
        extents = [max(_cropped(drawing).shape) for drawing in drawings]
        centred = wander.max() < 0.03 and np.std(extents) < 0.06 * rows
        extent = int(np.median(extents)) if centred else None
        return cls(rows=rows, columns=columns, ground=ground, extent=extent, centre=centre)

    def conform(self, picture: Pixels) -> Pixels:
        if self.ground is None:
            return resized(picture, self.rows, self.columns)
        same_ground = abs(np.median(_border(picture)) - self.ground) <= 30
        if same_ground and (picture.shape == (self.rows, self.columns) or not self.extent):
            return resized(picture, self.rows, self.columns)
        drawing = _drawing(picture)
        if self.extent and picture.shape != (self.rows, self.columns):
            drawing = self._in_the_middle(_cropped(drawing), self.extent)
        ink = 255 if self.ground < 128 else 0
        shares = resized(drawing, self.rows, self.columns) / 255
        return (self.ground + shares * (ink - self.ground)).round().astype(np.uint8)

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
        picture = resized(picture, *(round(side * shrink) for side in picture.shape))
        picture = picture[3:-3, 3:-3]  # a scan may have a frame
        ink = np.abs(picture - _paper(picture))
        ink = (ink - 0.15 * ink.max()).clip(min=0)  # and paper has grain
    else:
        ink = np.abs(picture - np.float32(np.median(_border(picture))))
    return (ink * (255 / max(1, ink.max()))).round().astype(np.uint8)


def _paper(picture: Pixels) -> NDArray[np.float64]:
    """The plane that fits the border best, apart from where ink touches it."""
    terms = np.stack([np.ones(picture.shape), *np.indices(picture.shape)])
    places, shades = _border(terms).T, _border(picture)
    plane = np.array([np.median(shades), 0, 0])
    for _ in range(3):
        misses = np.abs(shades - places @ plane)
        near = misses <= 3 * np.median(misses) + 2
        plane = np.linalg.lstsq(places[near], shades[near])[0]
    return np.tensordot(plane, terms, 1)
