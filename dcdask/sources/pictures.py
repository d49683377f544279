"""One image, mask or Pascal VOC file as an array, through Pillow."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dcdask.columns import Array
from dcdask.errors import DataError
from dcdask.extras import require
from dcdask.pipeline.source import IMAGE_PIXELS
from dcdask.sources import access

ANNOTATION_BYTES = 16_000_000
Size = tuple[int, int]  # height and width
_KINDS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")  # not EPS, for which Pillow would start Ghostscript
_ORIENTATION = 0x0112
_TRANSPOSE = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # EXIF orientation: Pillow's way to undo it


class Picture:
    """An image whose header has been read. `size` is that after EXIF rotation, and `raw_size` that before."""

    def __init__(self, image: Any) -> None:
        self.image, self.raw_size = image, (image.height, image.width)
        if math.prod(self.raw_size) > IMAGE_PIXELS:
            raise _too_large(f"{image.width:,} x {image.height:,} pixels")
        if image.format == "TIFF" and image.is_animated:
            raise DataError("it is a stack of several pages. Save each as a file of its own, or the stack as .npy.")
        rotates_itself = image.format == "TIFF"
        self.orientation = 1 if rotates_itself else image.getexif().get(_ORIENTATION, 1)

    @property
    def is_sideways(self) -> bool:
        return self.orientation in (5, 6, 7, 8)

    @property
    def size(self) -> Size:
        return self.raw_size[::-1] if self.is_sideways else self.raw_size

    def upright(self) -> Any:
        return self.image.transpose(_TRANSPOSE[self.orientation]) if self.orientation in _TRANSPOSE else self.image


def _too_large(size: str) -> DataError:
    return DataError(f"it has {size}, and the limit is {IMAGE_PIXELS:,}. Scale it down, or cut it into tiles.")


@contextlib.contextmanager
def picture(path: str) -> Iterator[Picture]:
    pillow = require("PIL.Image", "images")
    with access.open_file(path) as file:
        try:
            image = pillow.open(file, formats=_KINDS)
        except pillow.UnidentifiedImageError:
            raise DataError(f"it is no image of the kinds {', '.join(_KINDS)}. Replace or remove it.") from None
        except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
            raise _too_large("too many pixels") from None
        yield Picture(image)


def pixels(image: Any, size: Size, channels: int) -> Array:
    """(height, width, channels) of uint8. An alpha channel is dropped, and 16 bits are scaled to 8."""
    pillow, mode = require("PIL.Image", "images"), "L" if channels == 1 else "RGB"
    if image.mode.startswith("I;16"):
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise DataError("its pixels have 32 bits, whose range is not known. Save it with 8 or 16 bits, or as .npy.")
    elif image.mode == "P":
        image = image.convert("RGBA")
    image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image.resize(size[::-1], pillow.Resampling.BILINEAR)).reshape(*size, channels)


def class_map(mask: Picture, of: Picture, size: Size) -> Array:
    """(height, width) of class numbers: the mask's values, or its palette indices."""
    pillow = require("PIL.Image", "images")
    if of.is_sideways and mask.size == of.raw_size != of.size:  # drawn by a tool that ignores EXIF
        mask.orientation = of.orientation
    (height, width), (image_height, image_width) = mask.size, of.size
    if abs(height * image_width - width * image_height) > max(image_height, image_width):
        raise DataError(f"it is {width} x {height}, and its image {image_width} x {image_height}. Make them agree.")
    values = np.asarray(mask.upright().resize(size[::-1], pillow.Resampling.NEAREST))
    if values.ndim == 3:
        colours = values[..., : 1 if mask.image.mode in ("LA", "PA") else 3]
        if (colours != colours[..., :1]).any():
            raise DataError("it has colours in place of class numbers. Save it as a palette or greyscale PNG.")
        values = values[..., 0]
    if mask.image.format in ("JPEG", "MPO"):  # its noise would pass for classes
        if ((values > 31) & (values < 224)).mean() > 0.02 or 0 < values.max() < 128:
            raise DataError("it is a JPEG, which keeps no class numbers but black and white. Export the mask as PNG.")
        values = (values > 127) * np.uint8(255)
    return values.astype(np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="))


def voc_objects(path: str) -> tuple[list[list[float]], list[str], Size | None]:
    """The boxes and their classes, and the size of the image as the annotating tool saw it."""
    with access.open_file(path) as file:
        text = file.read(ANNOTATION_BYTES + 1)
    if len(text) > ANNOTATION_BYTES or b"<!ENTITY" in text:
        raise DataError(f"it is over {ANNOTATION_BYTES:,} bytes, or declares entities. Save plain Pascal VOC.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise DataError(f"it is not XML ({error}). Correct it.") from None
    if root.tag != "annotation":
        raise DataError(f"its top element is <{root.tag}>, not Pascal VOC's <annotation>. Save it in that format.")
    boxes, names = [], []
    for number, each in enumerate(root.findall("object"), 1):
        try:
            boxes.append([float(each.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")])
        except ValueError:
            raise DataError(f"its object {number} lacks a number for xmin, ymin, xmax or ymax. Correct it.") from None
        names.append(each.findtext("name", "").strip())
    height, width = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
    return boxes, names, (int(height), int(width)) if height.isdecimal() and width.isdecimal() else None


def fitted_boxes(boxes: list[list[float]], drawn_on: Size | None, of: Picture, size: Size) -> Array:
    """(n, 4) of xmin, ymin, xmax, ymax in the pixels of the upright, resized image."""
    corners = np.array(boxes, np.float64).reshape(-1, 2, 2)
    if (wrong := ~(np.isfinite(corners).all(axis=(1, 2)) & (corners[:, 0] <= corners[:, 1]).all(axis=1))).any():
        raise DataError(f"the box {boxes[wrong.argmax()]} is not [xmin, ymin, xmax, ymax]. Correct it.")
    height, width = of.size
    if of.is_sideways and drawn_on == of.raw_size != of.size:  # by a tool that ignores EXIF
        corners = corners[..., ::-1]
        mirrored = [of.orientation in (6, 7), of.orientation in (7, 8)]
        corners = np.sort(np.where(mirrored, [width, height] - corners, corners), axis=1)
    elif drawn_on and all(drawn_on) and drawn_on != of.size and boxes:
        raise DataError(
            f"it is {width} x {height}, and its boxes were drawn on an image of {drawn_on[1]} x {drawn_on[0]}. "
            "Scale the boxes if the image was resized, and correct <size> in its annotation."
        )
    return (corners * [size[1] / width, size[0] / height]).reshape(-1, 4).astype(np.float32)
