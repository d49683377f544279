"""Finding images in folders: by class, beside their masks, partners or Pascal VOC files, or unlabelled."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dcdask.errors import DataError, listing
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.folders import files_under, split_among, split_in_name
from dcdask.sources.image_lists import IMAGE_ENDINGS, from_json, from_text
from dcdask.sources.listed import Listed
from dcdask.sources.table import has_ending

# the folder of images: the role of each folder that may lie beside it
_BESIDE = {"masks": "mask", "segmentationclass": "mask", "annotations": "annotation"}
_LAYOUTS = {"images": _BESIDE, "jpegimages": _BESIDE, "a": {"b": "paired"}}
_UNREADABLE = (".heic", ".heif", ".avif", ".jp2", ".jxl")  # listed, so that none is lost without a word
Tree = dict[str, list[str]]  # the files under each subfolder; under "", those in the folder itself


def find(path: str, source: Source) -> list[Listed]:
    if has_ending(path, (".json",)):
        return from_json(path, source)
    if has_ending(path, (".txt", ".csv", ".tsv", ".lst")):
        return from_text(path, source, find)
    if access.is_url(path):
        files = access.expand(path, _is_image)
    elif os.path.isdir(path):
        files = [file for file in files_under(path) if _is_image(file) or _is_xml(file)]
    else:
        files = [path]
    if files == [path] or (access.is_url(path) and "*" in path):
        return [Listed(file, values=_named_by(os.path.dirname(file))) for file in files]
    if not (found := _in_folder(_without_query(path).rstrip("/"), files)):
        raise DataError(f"The folder {access.redacted(path)} holds no file ending in {listing(IMAGE_ENDINGS)}.")
    return found


def _without_query(path: str) -> str:
    return path.partition("?")[0] if access.is_url(path) else path


def _is_image(path: str) -> bool:
    return _without_query(path).lower().endswith(IMAGE_ENDINGS + _UNREADABLE)


def _is_xml(path: str) -> bool:
    return path.lower().endswith(".xml")


def _named_by(folder: str) -> dict[str, str]:
    """What the folder of an image says: its class, unless the folder is named for a split."""
    *_, above, own = ["", *access.redacted(folder).split("/")]
    return split_among([own]) or {"class_name": own} | split_among([above])


def _in_folder(folder: str, files: Sequence[str], is_split: bool = False) -> list[Listed]:
    tree: Tree = defaultdict(list)
    for file in files:
        first, slash, _ = file[len(folder) + 1 :].partition("/")
        tree[first if slash else ""].append(file)
    if not (subfolders := [name for name in tree if name]):
        return list(_annotated(tree[""], split_in_name(folder) if is_split else _named_by(folder)))
    found = _paired(folder, tree) or _in_subfolders(folder, tree, subfolders)
    split = split_in_name(folder)
    return [each.with_defaults(split) for each in found]


def _in_subfolders(folder: str, tree: Tree, subfolders: Sequence[str]) -> list[Listed]:
    are_splits = _are_splits(subfolders)
    if not (are_splits or _is_wrapper(folder, tree)):
        return [each for name, own in tree.items() for each in _annotated(own, {"class_name": name})]
    if are_splits and (others := [name for name in subfolders if not split_in_name(name)]):
        raise DataError(
            f"The folder {access.redacted(folder)} holds folders that are named for splits, and also "
            f"{listing(others, 3)}. Give those that you want, each by its own path."
        )
    found: list[Listed] = []
    for name in sorted(tree, key=lambda name: split_in_name(name).get("file_split") != "train"):
        found += _in_folder(f"{folder}/{name}", tree[name], are_splits) if name else _annotated(tree[name], {})
    return found


def _are_splits(names: Sequence[str]) -> bool:
    """A lone `train` among other folders is a class, and so are a few such as `steam train` and `test tube`."""
    loose = [split["file_split"] for name in names if (split := split_in_name(name))]
    most_are = len(set(loose)) > 1 and 2 * len(loose) > len(names)
    return most_are or sum(bool(split_among([name])) for name in names) >= min(len(names), 2)


def _is_wrapper(folder: str, tree: Tree) -> bool:
    """Whether it holds nothing but one folder of folders, as an unpacked archive does."""
    name, *others = tree
    return not others and all("/" in file[len(folder) + len(name) + 2 :] for file in tree[name])


def _stem(path: str) -> str:
    return os.path.splitext(access.redacted(path))[0]


def _annotated(files: Sequence[str], values: dict[str, str]) -> Iterator[Listed]:
    """Images, each with the .xml of its name if there are any."""
    xml, images = {_stem(file): file for file in files if _is_xml(file)}, list(filter(_is_image, files))
    has_boxes = any(_stem(image) in xml for image in images) if xml else False
    for image in images:
        companions = {"annotation": xml.get(_stem(image), _stem(image) + ".xml")} if has_boxes else {}
        yield Listed(image, values=values, companions=companions)


def _paired(folder: str, tree: Tree) -> list[Listed]:
    """The images of a folder such as images/, with the files of the same name in those beside it."""
    by_case = {name.lower(): name for name in tree}
    main = next((name for name, roles in _LAYOUTS.items() if name in by_case and roles.keys() & by_case), None)
    if main is None or (main == "a" and tree.keys() - {""} != {"A", "B"}):  # others are classes
        return []
    images = _by_name(f"{folder}/{by_case[main]}", list(filter(_is_image, tree[by_case[main]])))
    companions: dict[str, dict[str, str]] = {name: {} for name in images}
    lonely = []
    for beside, role in ((by_case[name], role) for name, role in _LAYOUTS[main].items() if name in by_case):
        files = list(filter(_is_xml if role == "annotation" else _is_image, tree[beside]))
        others = _by_name(f"{folder}/{beside}", files)
        for name in images if files else ():
            own = next((name + end for end in ("", "_mask", "-mask") if name + end in others), None)
            companions[name][role] = (
                others.pop(own) if own else f"{folder}/{beside}/{name}{os.path.splitext(files[0])[1]}"
            )
        lonely += [Listed(file, notes={"lonely": by_case[main]}) for file in others.values()]
    return [
        *(Listed(file, values=_in_path(name), companions=companions[name]) for name, file in images.items()),
        *lonely,
    ]


def _in_path(name: str) -> dict[str, str]:
    """What the subfolders of images/ say."""
    folders = name.split("/")[:-1]
    classes = [each for each in folders if not split_among([each])]
    return split_among(folders) | ({"class_name": classes[0]} if classes else {})


def _by_name(folder: str, files: Sequence[str]) -> dict[str, str]:
    """By their path within the folder, without its ending."""
    named: dict[str, str] = {}
    for file in files:
        if (first := named.setdefault(_stem(file)[len(access.redacted(folder)) + 1 :], file)) != file:
            raise DataError(
                f"{access.redacted(first)} and {access.redacted(file)} have one name, so cannot be paired. Remove one."
            )
    return named
