"""Images that a text list or a JSON file names, with their classes, masks or boxes."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from dcdask import limits
from dcdask.errors import DataError
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.folders import resolved, split_in_name
from dcdask.sources.listed import Listed
from dcdask.sources.sheets import lines_of, text_of
from dcdask.sources.table import naming, reading

IMAGE_ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")
JSON_CHARACTERS = 256_000_000
_ENDING = re.compile(rf"(?i)(?:{'|'.join(map(re.escape, IMAGE_ENDINGS))})(?:\?[^\s\"']*)?(?=[\"']?(?:$|[\s,;|]))")
_LIKE_AN_ENTRY = re.compile(r"\w[./\\][^\W\d]|[,;\t]\d+$|\]$")  # and so not a title
_GAPS = " \t,;|\"'\N{NO-BREAK SPACE}"
_FORMS = "`image`, `image 3`, `image [0, 0, 1]`, `image mask` or `image [xmin, ymin, xmax, ymax]`"


def _path(text: str, base: str) -> str:
    """Lists made on Windows have backslashes."""
    text = text.replace("\\", "/")
    return f"{base}/{text}" if access.is_url(base) and not access.is_url(text) else resolved(text, base)


def from_text(path: str, source: Source, find: Callable[[str, Source], list[Listed]]) -> list[Listed]:
    """A line is an image and what belongs to it, or a folder for `find`. A title or header above them is skipped."""
    name, base, split = access.redacted(path), os.path.dirname(access.redacted(path)), split_in_name(path)
    with naming(name), reading(), text_of(path, source.encoding) as text:
        lines = [(number, line.strip(_GAPS + "\n")) for number, line in enumerate(lines_of(text), 1)]
    parsed: list[tuple[Listed, Any]] = []
    for number, line in lines:
        place = f"{name}, line {number:,}"
        if not line or line.startswith("#"):
            continue
        if (ending := _ENDING.search(line)) and "\0" not in line:
            image = Listed(_first_cell(line[: ending.end()], base, place), values=split, place=place)
            parsed.append((image, _what_follows(line[ending.end() :].strip(_GAPS), place)))
        elif os.path.isdir(folder := _path(line, base)):
            parsed += [(each.with_values(split), None) for each in find(folder, source)]
        elif parsed or _LIKE_AN_ENTRY.search(line):
            raise DataError(f"{place}: {line[:60]!r} names no image. Write {_FORMS}.")
    if not parsed:
        raise DataError(f"{name} names no image. Write a line for each: {_FORMS}.")
    vectors = [value for _, value in parsed if isinstance(value, list)]
    are_boxes = not all(map(_is_one_hot, vectors)) and any(len(v) in (0, 4) or isinstance(v[0], list) for v in vectors)
    return [_with(image, value, base, are_boxes) for image, value in parsed]


def _first_cell(text: str, base: str, place: str) -> str:
    """The image's path, which may itself hold a comma."""
    path, (*others, last) = _path(text, base), re.split(r"[,;\t|]", text)
    if others and not os.path.exists(path) and os.path.isfile(_path(last.strip(_GAPS), base)):
        raise DataError(f"{place}: {others[0][:60]!r} comes before the image. Make the image the first column.")
    return path


def _what_follows(text: str, place: str) -> Any:
    """None, a number, text, a list of numbers, or a list of such lists."""
    if not re.fullmatch(r"[-+\d.eE\s,;\[\]()]*", text) or not re.search(r"[\d\[]", text):
        return text or None
    groups = re.findall(r"[\[(]([^\[\]()]*)[\])]", text) or [text]
    try:
        if len(re.findall(r"[\[(]", text)) != len(re.findall(r"[\])]", text)):
            raise ValueError
        numbers = [[float(word) for word in re.split(r"[\s,;]+", group) if word] for group in groups]
        if sum(map(len, numbers)) != len(re.findall(r"[^\s,;\[\]()]+", text)):
            raise ValueError
    except ValueError:
        raise DataError(f"{place}: cannot read {text[:60]!r}. Write {_FORMS}.") from None
    if len(numbers) > 1:
        return numbers
    return numbers[0][0] if len(numbers[0]) == 1 and groups == [text] else numbers[0]


def _with(image: Listed, value: Any, base: str, are_boxes: bool) -> Listed:
    if value is None:
        return image
    if isinstance(value, str) and (ending := _ENDING.search(value)):
        if ending.end() < len(value):
            raise DataError(f"{image.place}: more follows the mask. Write {_FORMS}.")
        return Listed(image, companions={"mask": _path(value, base)})
    if isinstance(value, str) and re.search(r"[;\t|]|,\S", value):
        raise DataError(f"{image.place}: {value[:60]!r} is more than a class. Write {_FORMS}.")
    if isinstance(value, list) and are_boxes:
        boxes = _boxes(value, image.place)
        return Listed(image, notes={"boxes": boxes, "classes": [0] * len(boxes)})
    return image.with_values({"class_name": _class(value, image.place)})


def _is_one_hot(value: list[Any]) -> bool:
    return value.count(1) == 1 and value.count(0) == len(value) - 1


def _class(value: Any, place: str) -> int | str:
    if isinstance(value, list) and _is_one_hot(value):
        return value.index(1)
    if isinstance(value, str) and not value.strip().isdecimal():
        return value
    number = float(value) if isinstance(value, str) else value
    if isinstance(number, int | float) and -1 <= number < limits.CLASSES and number == int(number):
        return int(number)
    raise DataError(f"{place}: {str(value)[:60]} is no class. Give a name, a number from 0, or a one-hot list.")


def _boxes(value: Any, place: str) -> list[list[float]]:
    boxes = value if isinstance(value, list) and all(isinstance(each, list) for each in value) else [value]
    for box in boxes:
        if not (isinstance(box, list) and len(box) == 4 and all(map(_is_coordinate, box))):
            raise DataError(f"{place}: {str(box)[:60]} is no box. Write [xmin, ymin, xmax, ymax].")
    return boxes


def _is_coordinate(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e9 and math.isfinite(value)


def from_json(path: str, source: Source) -> list[Listed]:
    """`source_path`, `mask_path`, and `meta`: a list of `{frame, mask, objects: [{object_class, bb}]}`."""
    name = access.redacted(path)
    with naming(name), reading(), text_of(path, source.encoding) as file:
        if len(text := file.read(JSON_CHARACTERS + 1)) > JSON_CHARACTERS:
            raise DataError(f"it has over {JSON_CHARACTERS:,} characters. Split it into several files.")
    try:
        top = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is not JSON ({error}). Correct it.") from None
    if not (isinstance(top, dict) and isinstance(top.get("meta"), list) and top["meta"]):
        raise DataError(f"{name} has no `meta`. Give a list of {{frame, mask, objects}} under that key.")
    images, masks = (_path(_text(top, key, name) or ".", os.path.dirname(name)) for key in ("source_path", "mask_path"))
    frames = ((f"{name}, meta[{number}]", frame) for number, frame in enumerate(top["meta"]))
    return [_frame(frame, place, images, masks).with_values(split_in_name(path)) for place, frame in frames]


def _text(mapping: Any, key: str, place: str) -> str | None:
    if not isinstance(mapping, dict) or not isinstance(value := mapping.get(key), str | None) or "\0" in (value or ""):
        raise DataError(f"{place}: `{key}` must be a path, in an object. Correct it.")
    return None if value in (None, "", "null") else value


def _frame(frame: Any, place: str, images: str, masks: str) -> Listed:
    if not (image := _text(frame, "frame", place)):
        raise DataError(f"{place}: it has no `frame`. Give the image's file name.")
    mask, objects = _text(frame, "mask", place), list(_objects(frame.get("objects"), place))
    classes = {name for name, _ in objects if name is not None}
    notes = {
        "boxes": [box for _, own in objects for box in own],
        "classes": [name or 0 for name, own in objects for _ in own],
    }
    return Listed(
        _path(image, images),
        values={"class_name": classes.pop()} if len(classes) == 1 else {},
        companions={"mask": _path(mask, masks)} if mask else {},
        notes=notes if notes["boxes"] or not objects else {},
        place=place,
    )


def _objects(objects: Any, place: str) -> Iterator[tuple[int | str | None, list[list[float]]]]:
    if not isinstance(objects or [], list) or not all(isinstance(each, dict) for each in objects or []):
        raise DataError(f"{place}: `objects` must be a list of {{object_class, bb}}. Correct it.")
    for each in objects or []:
        name, box = (None if each.get(key) in (None, "", "null") else each[key] for key in ("object_class", "bb"))
        yield None if name is None else _class(name, place), [] if box is None else _boxes(box, place)
