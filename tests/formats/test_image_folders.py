"""Folders of images as data sets are published: nothing in them is mislabelled or lost without a word."""

import numpy as np
import pytest
from formats.samples import image_pipeline, noise, save_image, write
from helpers import convert
from PIL import Image

from dcdask import DataError
from dcdask.pipeline.source import Source
from dcdask.sources.listing import find_files


def found(root, folders, *given):
    """The class and split of an image in each folder."""
    paths = [write(root / folder / "0.png", "") for folder in folders]
    files = find_files([root / each for each in given] or root, Source(format="images"))
    values = {file.name: file.values for file in files}
    return [(values[str(path)].get("class_name"), values[str(path)].get("file_split")) for path in paths]


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test"), ("train2017", "test2017")],
)
def test_longer_names_of_splits_are_no_classes(tmp_path, train, test):
    folders = [f"{train}/cat", f"{train}/dog", f"{test}/cat", f"{test}/dog"]
    expected = [("cat", "train"), ("dog", "train"), ("cat", "test"), ("dog", "test")]
    assert found(tmp_path / "in", folders) == found(tmp_path / "in", folders, train, test) == expected


def test_split_folders_without_classes_give_none(tmp_path):
    assert found(tmp_path / "in", ["train_images", "test_images"]) == [(None, "train"), (None, "test")]


def test_classes_may_mention_splits(tmp_path):
    names = ["steam train", "test tube", "cat", "dog?*"]
    assert found(tmp_path / "in", names) == [(name, None) for name in names]


def test_another_folder_beside_the_splits_is_refused(tmp_path):
    with pytest.raises(DataError, match="named for splits, and also unlabelled"):
        found(tmp_path / "in", ["train/cat", "test/cat", "unlabelled"])


def test_images_that_cannot_be_read_whole_are_named(tmp_path):
    save_image(tmp_path / "in/a.jfif", noise(0))
    write(tmp_path / "in/b.HEIC", "from a phone")
    save_image(tmp_path / "in/c.tif", noise(1), save_all=True, append_images=[Image.fromarray(noise(2))])
    with pytest.raises(DataError, match=r"(?s)b.HEIC: it is no image of the kinds.*c.tif: it is a stack"):
        convert(image_pipeline(), tmp_path / "in", tmp_path / "s")
    assert len(convert(image_pipeline(), tmp_path / "in", tmp_path / "s", skip_bad=True)) == 1


@pytest.mark.parametrize("value", [255, 3])
def test_the_noise_of_a_jpeg_mask_never_becomes_classes(tmp_path, value):
    mask = (np.hypot(*np.mgrid[-16:16, -16:16]) < 9).astype("u1") * value
    save_image(tmp_path / "in/images/a.png", noise(0, (32, 32, 3)))
    save_image(tmp_path / "in/masks/a.jpg", mask)
    pipeline = {"source": {"format": "images"}, "inputs": {"image": "image"}, "targets": {"mask": "mask"}}
    if value == 255:
        np.testing.assert_array_equal(convert(pipeline, tmp_path / "in", tmp_path / "s").to_numpy()["mask"], [mask])
    else:
        with pytest.raises(DataError, match="a.jpg.*PNG"):
            convert(pipeline, tmp_path / "in", tmp_path / "s")
