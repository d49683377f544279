"""Images as plots: in colour where they are photographs, else a channel at a time."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
from markupsafe import Markup

from dcdask.columns import Array, Field


def pictures(label: str, field: Field, images: Mapping[str, Array]) -> Iterator[tuple[str, Markup]]:
    """A caption and a plot for each image of (height, width, channels). They share a scale."""
    from dcdask.report import drawing, svg

    stack = np.array(list(images.values()), np.float64)
    in_colour = field.shape[-1] in (3, 4) and field.dtype == "uint8"
    for channel in [slice(3)] if in_colour else range(stack.shape[-1]):
        planes = stack[..., channel]
        name = label if in_colour or field.shape[-1] == 1 else f"{label}[{channel}]"
        span = (0, 255) if in_colour else (planes.min(), planes.max())
        for title, plane in zip(images, planes, strict=True):
            draw = functools.partial(drawing.picture, pixels=plane, label=name, span=span, size=field.shape)
            yield (caption := f"{name}: {title}" if title else name), svg.svg(draw, caption)
