"""Random crops, flips and rotations. Each row gets its own draw, which moves all of its scene alike."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dcdask import kernels
from dcdask.columns import Array, offsets_of, owners
from dcdask.errors import UsageError
from dcdask.loader import Batch
from dcdask.loader.options import Transform, whole_number
from dcdask.transforms.basic import value_of
from dcdask.transforms.scene import Scene

Size = tuple[int, int]
# From (rng, rows, size): a 2 x 3 matrix for each row, which takes (x, y, 1) of the result to the original; its size.
Draw = Callable[[np.random.Generator, int, Size], tuple[Array, Size]]
_USUAL = Scene()


def random_crop(size: int | Sequence[int] | None = None, *, padding: int = 0, scene: Scene = _USUAL) -> Transform:
    """Pad each side, and cut out `size` (default: the image's own) at a random place."""
    padding, sides = whole_number("padding", padding, 0), None if size is None else np.broadcast_to(size, 2).tolist()
    wanted = sides and (whole_number("size", sides[0], 1), whole_number("size", sides[1], 1))

    def draw(rng: np.random.Generator, rows: int, own: Size) -> tuple[Array, Size]:
        result = wanted or own
        if (room := np.subtract(own, result) + 2 * padding).min() < 0:
            raise UsageError(f"A crop of {result} does not fit images of {own}. Make it smaller, or add padding.")
        matrices = _identity(rows)
        matrices[:, :, 2] = rng.integers(0, room[::-1] + 1, (rows, 2)) - padding
        return matrices, result

    return _moving(draw, scene)


def random_flip(horizontal: float = 0.5, vertical: float = 0, *, scene: Scene = _USUAL) -> Transform:
    """Mirror left and right, and top and bottom, with these probabilities."""
    if not (0 <= horizontal <= 1 and 0 <= vertical <= 1):
        raise UsageError(f"The probabilities are {horizontal} and {vertical}. Give numbers from 0 to 1.")

    def draw(rng: np.random.Generator, rows: int, own: Size) -> tuple[Array, Size]:
        flipped = rng.random((rows, 2)) < [horizontal, vertical]
        matrices = _identity(rows) * np.where(flipped, -1, 1)[:, :, None]
        matrices[:, :, 2] = flipped * own[::-1]
        return matrices, own

    return _moving(draw, scene)


def random_rotation(degrees: float | Sequence[float], *, scene: Scene = _USUAL) -> Transform:
    """Turn anticlockwise about the centre: by an angle within ±`degrees`, or by one of a list such as [0, 90]."""
    if not np.size(degrees) or not np.isfinite(degrees).all():
        raise UsageError(f"degrees is {degrees}. Give the largest angle, or a list of angles.")

    def draw(rng: np.random.Generator, rows: int, own: Size) -> tuple[Array, Size]:
        angles = np.radians(rng.choice(degrees, rows) if np.ndim(degrees) else rng.uniform(-1, 1, rows) * degrees)
        cos, sin = np.cos(angles).round(15), np.sin(angles).round(15)  # right angles then move whole pixels
        turn, centre = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1), np.array(own[::-1]) / 2
        return np.dstack([turn, centre - turn @ centre]).copy(), own

    return _moving(draw, scene)


def _identity(rows: int) -> Array:
    return np.tile(np.eye(2, 3), (rows, 1, 1))


def _moving(draw: Draw, scene: Scene) -> Transform:
    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        images, masks = scene.keys("images", batch) or ["image"], scene.keys("masks", batch)
        planes = {key: _planes(key, value_of(batch, key), scene) for key in [*images, *masks]}
        rows, _, height, width, _ = planes[images[0]].shape
        boxes, points = scene.keys("boxes", batch), scene.keys("points", batch)
        scene.refuse_others(batch, {*planes, *boxes, *points})
        matrices, size = draw(rng, rows, (height, width))
        result = batch | {key: _moved_points(batch, key, matrices) for key in points}
        for key, values in planes.items():
            if values.shape[2:4] != (height, width):
                raise UsageError(
                    f"'{key}' is {batch[key].shape}, and '{images[0]}' {batch[images[0]].shape}. If channels come "
                    "first, pass scene=Scene(channels_first=True)."
                )
            out = np.empty((*values.shape[:2], *size, values.shape[4]), values.dtype)
            fill = np.array([scene.mask_fill if key in masks else scene.fill]).astype(values.dtype)
            if matrices[:, 0, 1].any():
                _turn(values, matrices, fill, int(key not in masks), int(values.dtype.kind != "f"), out)
            else:
                _copy_lines(values, matrices, fill, out)
            shape, first = list(batch[key].shape), 2 if scene.channels_first and batch[key].ndim == 4 else 1
            shape[first : first + 2] = size
            result[key] = out.reshape(shape).astype(batch[key].dtype, copy=False)
        return result | (_moved_boxes(batch, boxes, matrices, size) if boxes and boxes != ["box_class"] else {})

    return transform


def _planes(key: str, values: Array, scene: Scene) -> Array:
    """As (rows, planes, height, width, channels), which holds either layout."""
    if values.ndim not in (3, 4):
        raise UsageError(f"'{key}' has the shape {values.shape}, which is no batch of images. Name others in `scene`.")
    if values.ndim == 4 and scene.channels_first is None and _looks_channels_first(*values.shape[1:]):
        raise UsageError(
            f"'{key}' is {values.shape}, which looks as if its channels come first. "
            "Pass scene=Scene(channels_first=True), or False if they do not."
        )
    values = kernels.numeric(values)
    if values.ndim == 3:
        return values[:, None, :, :, None]
    return values[..., None] if scene.channels_first else values[:, None]


def _looks_channels_first(first: int, second: int, last: int) -> bool:
    return last > 4 and first < min(second, last)


def _carried(places: Array, matrices: Array) -> Array:
    """Where the (n, k, 2) places of the original lie in the result. The inverse of a turn is its transpose."""
    return (places - matrices[:, None, :, 2]) @ matrices[:, :, :2]


def _moved_points(batch: Batch, key: str, matrices: Array) -> Array:
    """None is removed, so that each keeps its meaning: one that leaves the image gets a place outside it."""
    points, offsets, real = batch[key], batch.get(f"{key}_offsets"), batch.get(f"{key}_mask")
    if points.shape[-1] != 2 or points.ndim < 2 or points.dtype.kind != "f":
        raise UsageError(f"'{key}' is {points.dtype}{list(points.shape)}. Points are floats, x and y on the last axis.")
    own = matrices if offsets is None else matrices[owners(offsets)]
    places = points.reshape(len(points), math.prod(points.shape[1:-1]), 2)
    moved = _carried(places, own).reshape(points.shape).astype(points.dtype)
    if real is not None:
        moved[~real] = points[~real]
    return moved


def _moved_boxes(batch: Batch, keys: list[str], matrices: Array, size: Size) -> Batch:
    """Each box becomes the least one around its moved corners, cut to the image. Those that leave it are removed."""
    boxes, offsets = batch[keys[0]], batch.get(f"{keys[0]}_offsets")
    if boxes.shape[-1] != 4 or boxes.dtype.kind != "f":
        raise UsageError(f"'{keys[0]}' is {boxes.dtype}{list(boxes.shape)}. Boxes are floats, four on the last axis.")
    if offsets is None:
        real = batch.get(f"{keys[0]}_mask", np.ones(boxes.shape[:-1], bool))
        owner, flat = np.nonzero(real)[0], boxes[real]
    else:
        owner, flat = owners(offsets), boxes
    corners = _carried(flat[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrices[owner])
    low, high = corners.min(axis=1), corners.max(axis=1)
    stays = np.where(low == high, (low >= 0) & (low <= size[::-1]), (high > 0) & (low < size[::-1])).all(axis=1)
    moved = np.clip(np.hstack([low, high]), 0, size[::-1] * 2).astype(boxes.dtype)
    counts, result = np.bincount(owner[stays], minlength=len(matrices)), dict[str, Array]()
    for key in keys:
        if offsets is not None:
            result |= {key: (moved if key == keys[0] else batch[key])[stays], f"{key}_offsets": offsets_of(counts)}
        elif real.ndim == 1:  # one box for each row cannot be removed: it ends up with no area
            result[key] = moved if key == keys[0] else batch[key]
        else:
            kept = np.arange(real.shape[1]) < counts[:, None]
            padding = batch[key][~real][:1] if not real.all() else _blank(batch[key])
            result |= {key: np.broadcast_to(padding, batch[key].shape).copy(), f"{key}_mask": kept}
            result[key][kept] = (moved if key == keys[0] else batch[key][real])[stays]
    return result


def _blank(values: Array) -> Array:
    return np.array("" if values.dtype == object else 0, values.dtype)


@kernels.kernel()
def _copy_lines(source: Array, matrices: Array, fill: Array, out: Array) -> None:
    """For shifts and flips, which take each line of the result from one line, at the same places."""
    rows, planes, height, width, channels = source.shape
    for row in range(rows):
        columns = np.floor(matrices[row, 0, 0] * (np.arange(out.shape[3]) + 0.5) + matrices[row, 0, 2])
        inside = np.flatnonzero((columns >= 0) & (columns < width))
        places = (columns[inside].reshape(-1, 1) * channels + np.arange(channels)).reshape(-1).astype(np.uint32)
        first = inside[0] * channels if len(inside) else 0
        for plane in range(planes):
            for y in range(out.shape[2]):
                target, down = out[row, plane, y].reshape(-1), matrices[row, 1, 1] * (y + 0.5) + matrices[row, 1, 2]
                count = len(places) if 0 <= down < height else 0
                target[:first], target[first + count :] = fill[0], fill[0]
                line, run = source[row, plane, int(down) if count else 0].reshape(-1), target[first:]
                for at in range(count):
                    run[at] = line[places[at]]


@kernels.kernel()
def _turn(source: Array, matrices: Array, fill: Array, smooth: int, rounded: int, out: Array) -> None:
    """If `smooth`, bilinear between the centres of pixels; else the nearest pixel."""
    rows, planes, height, width, channels = source.shape
    for row in range(rows):
        (xx, xy, x0), (yx, yy, y0) = matrices[row, 0], matrices[row, 1]
        for plane in range(planes):
            image, target = source[row, plane], out[row, plane]
            for y in range(out.shape[2]):
                for x in range(out.shape[3]):
                    across, down = xx * (x + 0.5) + xy * (y + 0.5) + x0, yx * (x + 0.5) + yy * (y + 0.5) + y0
                    inside = 0 <= across < width and 0 <= down < height
                    if not (inside and smooth):
                        for c in range(channels):
                            target[y, x, c] = image[int(down), int(across), c] if inside else fill[0]
                        continue
                    left, top = int(across + 0.5) - 1, int(down + 0.5) - 1
                    u, v = across - 0.5 - left, down - 0.5 - top
                    right, bottom, left, top = (
                        min(left + 1, width - 1),
                        min(top + 1, height - 1),
                        max(left, 0),
                        max(top, 0),
                    )
                    for c in range(channels):
                        upper = image[top, left, c] * (1 - u) + image[top, right, c] * u
                        value = upper * (1 - v) + (image[bottom, left, c] * (1 - u) + image[bottom, right, c] * u) * v
                        target[y, x, c] = np.rint(value) if rounded else value
