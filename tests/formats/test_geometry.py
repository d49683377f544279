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


def test_a_mask_of_another_name_is_not_left_behind():
    image = np.arange(12, dtype=np.uint8).reshape(1, 3, 4, 1)
    batch, rng = {"image": image, "seg": image[..., 0]}, np.random.default_rng(0)
    with pytest.raises(UsageError, match="'seg' has the size of the images"):
        random_flip(1)(batch, rng)
    moved = random_flip(1, scene=Scene(masks="seg"))(batch, rng)
    np.testing.assert_array_equal(moved["seg"], image[:, :, ::-1, 0])
