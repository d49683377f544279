"""A pack of images, with their masks, partners and boxes. An entry is one image."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeVar

import numpy as np

from dcdask.columns import Array, Column, offsets_of
from dcdask.errors import DataError, PipelineError, suggest
from dcdask.hashing import fingerprint, text_word
from dcdask.pipeline.source import Source
from dcdask.retry import is_transient
from dcdask.sources import access
from dcdask.sources.listed import BadMembersError, Listed
from dcdask.sources.pictures import Size, class_map, fitted_boxes, picture, pixels, voc_objects
from dcdask.sources.table import Table, content_digest, naming, reading

T = TypeVar("T")
_ROLES = {"mask": "mask", "paired": "partner", "annotation": "annotation"}


class ImageTable(Table):
    keys = ("resize", "channels", "box_classes", "encoding")
    provenance = ("source_id", "source_entry")

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self.source, self.members, self.channels = source, self.path.members or [self.path], source.channels or 3
        given = {name for member in self.members for name in (*member.companions, *member.notes)}
        self._has_voc = "annotation" in given
        boxes = ["boxes", "box_class"] if given & {"annotation", "boxes"} else []
        self.entries, self.names = len(self.members), ["image", *sorted(given & {"mask", "paired"}), *boxes]
        self._digest = functools.cache(_digest_if_there)

    def identity(self) -> str:
        def content(member: Listed) -> object:
            with reading():
                companions = {role: path and self._digest(path) for role, path in member.companions.items()}
                return self._digest(member), companions, member.notes

        return "pack:" + fingerprint(self._each(content, 0, self.entries))

    @functools.cached_property
    def _size(self) -> Size:
        if self.source.resize:
            return self.source.resize

        def size(member: Listed) -> Size:
            with reading(), picture(member) as image:
                return image.size

        return self._each(size, 0, 1)[0]

    def read(self, name: str, start: int, stop: int) -> Column:
        if name == "source_entry":
            return Column(np.zeros(stop - start, np.int64))
        if name == "source_id":
            return Column(np.array([text_word(str(self._digest(each))) for each in self.members[start:stop]], "uint64"))
        readers = {"image": self._image, "paired": self._paired, "mask": self._mask}
        empty = self._empty(name)
        arrays = self._each((readers | {"boxes": self._boxes, "box_class": self._classes})[name], start, stop)
        if name in readers:
            return Column(np.stack(arrays) if arrays else empty)
        return Column(np.concatenate([empty, *arrays]), offsets_of(np.array(list(map(len, arrays)), np.int64)))

    def _empty(self, name: str) -> Array:
        if name == "boxes":
            return np.empty((0, 4), np.float32)
        if name == "box_class":
            return np.empty(0, object if self._boxes_are_named else np.int64)
        return np.empty((0, *self._size, *[self.channels] * (name != "mask")), np.uint8)

    def nbytes(self, name: str) -> int:
        return self.entries * (200 if name.startswith("box") else math.prod(self._empty(name).shape[1:]))

    def _each(self, read: Callable[[Listed], T], start: int, stop: int) -> list[T]:
        """`read` of these members. If one fails, the later ones are tried too, so that all faults show at once."""
        results, causes = [], dict[str, str]()
        for number in range(start, self.entries):
            if number >= stop and not causes:
                break
            member = self.members[number]
            try:
                results.append(read(member))
            except BadMembersError:  # the fault of the first image, whose size this one needed
                raise
            except DataError as error:
                causes[member.name] = f"{member.name}: {error}" + (f" ({member.place})" if member.place else "")
                if is_transient(error):
                    raise BadMembersError(causes) from error
            if causes:
                results.clear()
        if causes:
            raise BadMembersError(causes)
        return results

    def _pixels(self, path: str) -> Array:
        with reading(), picture(path) as image:
            if not self.source.resize and image.size != self._size:
                raise PipelineError(
                    f"{access.redacted(path)} is {image.size[1]} x {image.size[0]}, and the first image "
                    f"{self._size[1]} x {self._size[0]}. Give them one size with `source.resize: [height, width]`."
                )
            return pixels(image.upright(), self._size, self.channels)

    def _image(self, member: Listed) -> Array:
        if lonely := member.notes.get("lonely"):
            raise DataError(f"it has no image of the same name in the folder {lonely}. Add that, or remove this file.")
        return self._pixels(member)

    def _paired(self, member: Listed) -> Array:
        with _companion(member, "paired") as path:
            return self._pixels(path)

    def _mask(self, member: Listed) -> Array:
        with reading(), picture(member) as image, _companion(member, "mask") as path, picture(path) as mask:
            return class_map(mask, image, self._size)

    def _objects(self, member: Listed) -> tuple[list[list[float]], list[str], Size | None]:
        if "boxes" in member.notes:
            return member.notes["boxes"], member.notes["classes"], None
        with _companion(member, "annotation") as path:
            return voc_objects(path)

    def _boxes(self, member: Listed) -> Array:
        boxes, _, drawn_on = self._objects(member)
        with reading(), picture(member) as image:
            return fitted_boxes(boxes, drawn_on, image, self._size)

    def _classes(self, member: Listed) -> Array:
        names, known = self._objects(member)[1], self.source.box_classes
        for name in (name for name in names if known and isinstance(name, str) and name not in known):
            raise PipelineError(
                f"{member.name} has a box of '{name}', which is not in `source.box_classes`. {suggest(name, known)}"
            )
        if self._boxes_are_named:
            return np.array(list(map(str, names)), object)
        return np.array([known.index(name) if isinstance(name, str) else name for name in names], np.int64)

    @functools.cached_property
    def _boxes_are_named(self) -> bool:
        """Whether `box_class` is text."""
        listed = (each for member in self.members for each in member.notes.get("classes", ()))
        return not self.source.box_classes and (self._has_voc or any(isinstance(each, str) for each in listed))


@contextlib.contextmanager
def _companion(member: Listed, role: str) -> Iterator[str]:
    """The path of a member's other file. Errors get its name."""
    if not (path := member.companions.get(role)):
        raise DataError(f"it has no {_ROLES[role]}, as the other images have. Add one, or leave the image out.")
    with naming(f"its {_ROLES[role]} {access.redacted(path)}"), reading():
        yield path


def _digest_if_there(path: str) -> str | None:
    """A missing file is reported if its column is read."""
    try:
        return content_digest(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
