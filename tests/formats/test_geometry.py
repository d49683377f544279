from functools import partial

import numpy as np
import pytest
from formats.samples import image_pipeline, noise, save_image, write
from helpers import assert_same_batch, convert
from PIL import Image

from dcdask import UsageError
from dcdask.transforms import Scene, random_crop, random_flip, random_rotation


def scenes(rows=24):
    """Each mask has a rectangle of class 1 and one of class 2, with their boxes. The image is bright on them."""
    mask = np.zeros((rows, 20, 30), np.uint8)
    mask[:, 1:4, 2:7], mask[:, 8:14, 12:20] = 1, 2
    return {
        "image": np.repeat(mask[..., None], 3, axis=3).astype("f4"),
        "mask": mask,
        "boxes": np.tile(np.float32([[2, 1, 7, 4], [12, 8, 20, 14], [0, 0, 0, 0]]), (rows, 1, 1)),
        "boxes_mask": np.tile([True, True, False], (rows, 1)),
        "box_class": np.tile([1, 2, -1], (rows, 1)),
        "box_class_mask": np.tile([True, True, False], (rows, 1)),
    }


def apply(transform, batch, seed=0):
    return transform(batch, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "transform", [random_crop((12, 16), padding=3), random_flip(0.5, 0.5), random_rotation([0, 90, 180, 270])]
)
def test_masks_and_boxes_move_exactly_with_the_image(transform):
    batch = apply(transform, given := scenes())
    assert_same_batch(given, scenes())
    np.testing.assert_array_equal(batch["image"][..., 1], batch["mask"])
    assert len({each.tobytes() for each in batch["mask"]}) > 3
    for mask, boxes, classes, real in zip(
        *(batch[k] for k in ("mask", "boxes", "box_class", "boxes_mask")), strict=True
    ):
        expected = {kind: Image.fromarray(mask == kind).getbbox() for kind in np.unique(mask[mask > 0])}
        assert dict(zip(classes[real], map(tuple, boxes[real]), strict=True)) == expected
        assert classes[real.sum() :].tolist() == [-1] * (3 - real.sum())
    np.testing.assert_array_equal(batch["boxes_mask"], batch["box_class_mask"])


def test_a_rotation_equals_pillows_and_invents_no_class():
    given = scenes(1) | {"image": noise(0, (1, 20, 30, 1)).astype("f4")}
    given["mask"] *= 100
    batch = apply(random_rotation([25]), given)
    image = Image.fromarray(given["image"][0, ..., 0]).rotate(25, Image.Resampling.BILINEAR)
    np.testing.assert_allclose(batch["image"][0, ..., 0], image, atol=1e-3)
    np.testing.assert_array_equal(batch["mask"][0], Image.fromarray(given["mask"][0]).rotate(25))
    np.testing.assert_allclose(batch["boxes"][0, 1], Image.fromarray(batch["mask"][0] == 200).getbbox(), atol=1.1)


def test_a_crop_reaches_every_place_and_fills_its_padding():
    given = {"image": np.ones((200, 2, 2, 1), "f4"), "mask": np.ones((200, 2, 2), np.uint8)}
    batch = apply(random_crop(padding=1, scene=Scene(fill=-3, mask_fill=255)), given)
    assert len({each.tobytes() for each in batch["image"]}) == 9
    np.testing.assert_array_equal(batch["image"][..., 0] == -3, batch["mask"] == 255)


def test_channels_first_and_ragged_batches_give_the_same():
    given = scenes()
    padded = apply(random_crop(9), given)
    offsets = np.arange(25) * 2
    other = {"image": given["image"].transpose(0, 3, 1, 2), "boxes_offsets": offsets, "box_class_offsets": offsets}
    other |= {key: given[key][given["boxes_mask"]] for key in ("boxes", "box_class")}
    found = apply(random_crop(9, scene=Scene(channels_first=True)), other)
    np.testing.assert_array_equal(found["image"].transpose(0, 2, 3, 1), padded["image"])
    np.testing.assert_array_equal(found["boxes"], padded["boxes"][padded["boxes_mask"]])
    np.testing.assert_array_equal(np.diff(found["box_class_offsets"]), padded["boxes_mask"].sum(axis=1))
    with pytest.raises(UsageError, match="channels_first=True"):
        apply(random_flip(), other)


def test_mistakes_are_explained():
    with pytest.raises(UsageError, match="does not fit"):
        apply(random_crop(21), scenes())
    with pytest.raises(UsageError, match="no key 'segments'"):
        apply(random_flip(scene=Scene(masks="segments")), scenes())


def test_each_epoch_draws_afresh_and_nothing_is_baked_into_the_store(tmp_path):
    save_image(tmp_path / "a.png", noise(0))
    dc = convert(image_pipeline("boxes"), write(tmp_path / "l.txt", "a.png [1, 2, 5, 6]"), tmp_path / "s")
    loader = dc.batches(1, shuffle=True, transform=random_flip())
    epochs = [next(iter(loader)) for _ in range(12)]
    assert {tuple(batch["boxes"].ravel()) for batch in epochs} == {(1, 2, 5, 6), (11, 2, 15, 6)}
    np.testing.assert_array_equal(dc.to_numpy()["image"], [noise(0)])


@pytest.mark.parametrize(
    "other",
    [
        {"seg": np.zeros((2, 20, 30), np.uint8)},
        {"coarse": np.zeros((2, 5, 6), np.uint8)},
        {"image_mask": np.zeros((2, 20, 30), bool)},
        {"bbox": np.zeros((2, 4))},
        {"joints": np.zeros((2, 34), int)},
        {"difficult": np.zeros((2, 3), bool)},
        {"score": np.zeros(2), "score_offsets": np.arange(3)},
        {"xmax": np.zeros(2), "ymax": np.zeros(2)},
    ],
    ids=lambda other: next(iter(other)),
)
@pytest.mark.parametrize("named", [{}, {"images": "image"}])
def test_what_may_hold_places_is_not_left_behind_unless_named(other, named):
    with pytest.raises(UsageError, match=f"'{next(iter(other))}'.* would not move"):
        apply(random_flip(scene=Scene(**named)), scenes(2) | other)
    batch = apply(random_flip(scene=Scene(still=list(other), **named)), scenes(2) | other)
    assert all(batch[key] is values for key, values in other.items())


def test_labels_and_single_values_need_no_naming():
    other = {"label": np.eye(2, 4), "weight": np.ones(2), "x": np.ones(2), "source_file": np.array(["a", "b"], object)}
    assert apply(random_flip(), scenes(2) | other).keys() == {*scenes(), *other}


def test_boxes_and_masks_of_other_names_move_once_named():
    renamed = {f"my_{key}" if key != "image" else key: values for key, values in scenes().items()}
    with pytest.raises(UsageError, match="'my_box_class' would not move"):
        apply(random_crop(9, scene=Scene(masks="my_mask", boxes="my_boxes")), renamed)
    batch = apply(random_crop(9, scene=Scene(masks="my_mask", boxes=["my_boxes", "my_box_class"])), renamed)
    assert_same_batch({key.removeprefix("my_"): each for key, each in batch.items()}, apply(random_crop(9), scenes()))


@pytest.mark.parametrize(
    "make", [partial(random_crop, padding=3), partial(random_flip, 0.5, 0.5), partial(random_rotation, [0, 90, 180])]
)
def test_points_stay_on_their_pixels(make):
    image = np.zeros((12, 20, 30), "f4")
    image[:, 8, 17], tip = 1, np.tile(np.float32([17.5, 8.5]), (12, 1))
    given = {"image": image, "tip": tip, "ragged": tip, "ragged_offsets": np.arange(13)}
    given |= {"padded": np.stack([tip, -np.ones_like(tip)], 1), "padded_mask": np.tile([True, False], (12, 1))}
    batch = apply(make(scene=Scene(points=["tip", "ragged", "padded"])), given)
    expected = np.argwhere(batch["image"])[:, :0:-1] + 0.5
    assert len(np.unique(expected, axis=0)) > 2
    for found in (batch["tip"], batch["ragged"], batch["padded"][:, 0]):
        np.testing.assert_array_equal(found, expected)
    assert (batch["padded"][:, 1] == -1).all()


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_any_number_of_leading_channels_is_not_taken_for_the_height(channels):
    given = {"image": noise(0, (1, channels, 16, 20))}
    with pytest.raises(UsageError, match="channels_first=True"):
        apply(random_flip(1), given)
    for first in (True, False):
        batch = apply(random_flip(1, scene=Scene(channels_first=first)), given)
        np.testing.assert_array_equal(batch["image"], np.flip(given["image"], 3 if first else 2))
