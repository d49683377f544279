import json
import random
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from formats.samples import file_names, image_pipeline, noise, resized, save_image, write
from helpers import convert
from PIL import Image, ImageOps

from dcdask import DataError, DcdaskError, PipelineError
from dcdask.pipeline.source import Source
from dcdask.sources.listing import find_files


def voc(path, boxes, size=(12, 16)):
    sides = ("xmin", "ymin", "xmax", "ymax")
    objects = "".join(
        f"<object><name>{name}</name><bndbox>{''.join(f'<{s}>{v}</{s}>' for s, v in zip(sides, box, strict=True))}"
        "</bndbox></object>"
        for name, box in boxes
    )
    return write(
        path, f"<annotation><size><height>{size[0]}</height><width>{size[1]}</width></size>{objects}</annotation>"
    )


def lists_of(batch, key):
    return [values[mask].tolist() for values, mask in zip(batch[key], batch[f"{key}_mask"], strict=True)]


def test_class_folders_are_numbered_in_sorted_order_and_keep_their_colour(tmp_path):
    names = ["zebra/b.JPG", "zebra/deep/a.jpeg", "my cat/c.PNG", "my cat/a b.bmp"]
    paths = [save_image(tmp_path / "in" / "pets" / name, noise(n, (10 + n, 20, 3))) for n, name in enumerate(names)]
    write(tmp_path / "in/pets/zebra/._b.JPG", "a Mac's note")
    write(tmp_path / "in/pets/zebra/Thumbs.db", "a Windows note")
    dc = convert(image_pipeline(labels=True, resize=[6, 8]), tmp_path / "in", tmp_path / "s")
    batch = dc.to_numpy()
    assert (list(dc.classes), batch["label"].tolist()) == (["my cat", "zebra"], [0, 0, 1, 1])
    assert dc.metadata()["source_file"].tolist() == sorted(map(str, paths))
    np.testing.assert_array_equal(batch["image"], [resized(path, (6, 8)) for path in sorted(paths)])


def test_the_shipped_pipeline_normalises_each_channel_and_stores_bytes(tmp_path):
    for n in range(10):
        save_image(tmp_path / "in" / "ab"[n % 2] / f"{n}.png", noise(n) // np.uint8([1, 2, 4]))
    dc = convert("images", tmp_path / "in", tmp_path / "s", set=["source.resize=[12, 16]"])
    images = dc["train"].to_numpy()["image"]
    assert (dc.view.fields["image"].dtype, images.shape) == ("uint8", (8, 12, 16, 3))
    np.testing.assert_allclose([images.mean((0, 1, 2)), images.std((0, 1, 2))], [[0] * 3, [1] * 3], atol=1e-4)
    assert sorted(dc["test"].to_numpy()["label"]) == [0, 1]
    assert sum(len(held) for _, held in dc["train"].folds(2, by="source_file", stratify=True)) == 8
    flat = [save_image(tmp_path / "test" / f"{n}.png", noise(n)) for n in range(3)]
    assert convert(dc, flat[0].parent, tmp_path / "t", no_truth=True)["test"].to_numpy().keys() == {"image"}


def test_folders_named_for_splits_are_kept_as_splits(tmp_path):
    for n, name in enumerate(["train/cat", "train/dog", "train/dog", "Test/dog"]):
        save_image(tmp_path / "in" / name / f"{n}.png", noise(n))
    dc = convert("images", tmp_path / "in", tmp_path / "s", set=["source.resize=[4, 4]"])
    assert (file_names(dc["test"]), list(dc.classes)) == (["3.png"], ["cat", "dog"])


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train"):
        save_image(tmp_path / "in" / name / "0.png", noise(0))
    assert list(convert(image_pipeline(labels=True), tmp_path / "in", tmp_path / "s").classes) == ["bus", "train"]


def test_grey_palette_alpha_and_16_bit_images(tmp_path):
    grey = noise(0, (4, 4))
    palette = Image.fromarray(noise(1, (4, 4, 3))).quantize(5)
    kinds = [grey, palette, noise(2, (4, 4, 4)), grey.astype(np.uint16) * 257]
    paths = [save_image(tmp_path / "in" / f"{n}.png", each) for n, each in enumerate(kinds)]
    expected = [resized(path, (4, 4)) for path in [*paths[:3], paths[0]]]
    np.testing.assert_array_equal(convert(image_pipeline(), paths, tmp_path / "s").to_numpy()["image"], expected)
    single = convert(image_pipeline(channels=1), paths, tmp_path / "t").to_numpy()["image"]
    np.testing.assert_array_equal(single[..., 0], [Image.fromarray(each).convert("L") for each in expected])


def test_masks_pair_by_name_and_keep_their_class_numbers(tmp_path):
    classes = np.uint8([0, 7, 200])[noise(0, (12, 16)) % 3]
    palette = Image.fromarray(classes)
    palette.putpalette(noise(1, 768).tolist())
    masks = {"10": palette, "2": classes, "a": np.dstack([classes] * 3), "b_mask": classes.astype(np.uint16) * 5}
    for n, (name, mask) in enumerate(masks.items()):
        save_image(tmp_path / "in" / "images" / f"{name.removesuffix('_mask')}.jpg", noise(n))
        save_image(tmp_path / "in" / "Masks" / f"{name}.png", mask)
    found = convert(image_pipeline("mask", resize=[6, 8]), tmp_path / "in", tmp_path / "s").to_numpy()["mask"]
    np.testing.assert_array_equal(found, [classes[1::2, 1::2].astype(int) * factor for factor in (1, 1, 1, 5)])


def test_pairs_match_by_name(tmp_path):
    for n, name in enumerate(["x", "y"]):
        save_image(tmp_path / "in" / "A" / f"{name}.png", noise(n))
        save_image(tmp_path / "in" / "B" / f"{name}.bmp", 255 - noise(n))
    batch = convert("image_pairs", tmp_path / "in", tmp_path / "s", set=["source.resize=[12, 16]"]).to_numpy()
    np.testing.assert_allclose(batch["image"], -batch["paired"], atol=1e-6)
    assert (batch["image"].min(), batch["image"].max()) == pytest.approx((-1, 1))


def test_every_missing_partner_and_unreadable_image_is_named(tmp_path):
    root = tmp_path / "in"
    for name in ("images/a", "images/b", "images/c", "images/d", "masks/a", "masks/c", "masks/d", "masks/e"):
        save_image(root / f"{name}.png", noise(0, (4, 4)))
    write(root / "images/c.png", (root / "images/c.png").read_bytes()[:50])
    with pytest.raises(DataError, match=r"(?s)images/c.png: it cannot be read.*masks/e.png: it has no image"):
        convert("segmentation", root, tmp_path / "s")
    dc = convert(image_pipeline("mask"), root, tmp_path / "s", skip_bad=True)
    assert file_names(dc) == ["a.png", "d.png"]
    assert [each["file"][-5:] for each in dc.run.skipped] == ["b.png", "c.png", "e.png"]
    assert dc.run.skipped[0]["error"].startswith(f"its mask {root}/masks/b.png: there is no such file")
    assert not convert(image_pipeline("mask"), root, tmp_path / "s", skip_bad=True).run.published
    save_image(root / "masks/b.png", noise(0, (4, 4)))
    assert file_names(convert(image_pipeline("mask"), root, tmp_path / "s", skip_bad=True)) == [
        "a.png",
        "d.png",
        "b.png",
    ]


@pytest.mark.parametrize(
    ("mask", "message"), [(noise(0), "colours in place of class numbers"), (noise(0, (16, 12)), "it is 12 x 16, and")]
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, mask, message):
    save_image(tmp_path / "in/images/a.png", noise(0))
    save_image(tmp_path / "in/masks/a.png", mask)
    with pytest.raises(DataError, match=message):
        convert(image_pipeline("mask"), tmp_path / "in", tmp_path / "s")


@pytest.mark.parametrize("side", [9000, 60000])
def test_an_image_past_the_pixel_limit_is_refused_before_it_is_decoded(tmp_path, side):
    data = bytearray(save_image(tmp_path / "a.png", noise(0)).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DataError, match="a.png: it has .* pixels, and the limit is 67,108,864"):
        convert(image_pipeline(resize=[4, 4]), write(tmp_path / "a.png", bytes(data)), tmp_path / "s")


def test_images_of_several_sizes_need_resize(tmp_path):
    paths = [save_image(tmp_path / f"{n}.png", noise(n, (4 + n, 4))) for n in range(2)]
    with pytest.raises(PipelineError, match="1.png is 4 x 5.*source.resize"):
        convert(image_pipeline(), paths, tmp_path / "s", skip_bad=True)


def test_exif_rotation_moves_image_mask_and_boxes_together(tmp_path):
    mark = np.zeros((12, 16), np.uint8)
    mark[2:5, 3:10] = 255
    paths = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        paths.append(save_image(tmp_path / f"in/images/{orientation}.png", mark, exif=exif))
        with Image.open(paths[-1]) as image:  # a tool that ignores EXIF is told only by the size that it saw
            seen = mark if orientation > 4 else np.asarray(ImageOps.exif_transpose(image))
        rows, columns = np.nonzero(seen)
        save_image(tmp_path / f"in/masks/{orientation}.png", seen)
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        voc(tmp_path / f"in/annotations/{orientation}.xml", [("mark", box)])
    batch = convert(image_pipeline("mask", "boxes", resize=[48, 48]), tmp_path / "in", tmp_path / "s").to_numpy()
    for path, image, mask, (box,) in zip(paths, batch["image"], batch["mask"], batch["boxes"], strict=True):
        with Image.open(path) as opened:
            upright = ImageOps.exif_transpose(opened)
        np.testing.assert_array_equal(image[..., 0], upright.resize((48, 48), Image.Resampling.BILINEAR))
        np.testing.assert_array_equal(mask, upright.resize((48, 48), Image.Resampling.NEAREST))
        assert tuple(box) == Image.fromarray(mask).getbbox()


def test_real_images_and_boxes_equal_pillow_and_their_xml(tmp_path, data):
    root, classes = data / "images_boxes_bccd", ["RBC", "WBC", "Platelets"]
    pipeline = image_pipeline("boxes", "box_class", resize=[120, 320], box_classes=classes)
    batch = convert(pipeline, root, tmp_path / "s").to_numpy()
    np.testing.assert_array_equal(batch["image"], [resized(path, (120, 320)) for path in sorted(root.glob("*/*.jpg"))])
    objects = [ElementTree.parse(path).findall("object") for path in sorted(root.glob("*/*.xml"))]
    sides = {"xmin": 2, "ymin": 4, "xmax": 2, "ymax": 4}
    boxes = [[[int(each.findtext(f"bndbox/{s}")) / by for s, by in sides.items()] for each in own] for own in objects]
    assert lists_of(batch, "boxes") == boxes
    assert lists_of(batch, "box_class") == [[classes.index(each.findtext("name")) for each in own] for own in objects]
    assert any(box[:2] == box[2:] for box in boxes[-1])
    assert set(convert("detection", root, tmp_path / "t").head(7)["box_class"].ravel()) == {"", *classes}
    with pytest.raises(PipelineError, match="a box of 'WBC', which is not in `source.box_classes`"):
        convert(pipeline, root, tmp_path / "u", set=["source.box_classes=[RBC]"])


@pytest.fixture
def two(tmp_path):
    """A folder with 'my cat.jpg', 'b.png' and 'm 1.png'."""
    for n, name in enumerate(["my cat.jpg", "b.png", "m 1.png"]):
        save_image(tmp_path / "in" / name, noise(n, (12, 16)))
    return tmp_path / "in"


@pytest.mark.parametrize(
    "text",
    [
        "my cat.jpg 11\nb.png 2\n",
        f"my cat.jpg {[0] * 11 + [1]}\nb.png {[0, 0, 1] + [0] * 9}",
        '\ufeffMy images\r\n\r\nfile;class\r\n"my cat.jpg";11\r\n;\r\n.\\b.png;2.0\r\n',
        "# a note\nmy cat.jpg\t11\nb.png,   2,\n",
    ],
)
def test_lists_of_classes_keep_their_numbers(tmp_path, two, text):
    dc = convert(image_pipeline(labels=True), write(two / "list.txt", text), tmp_path / "s")
    assert (file_names(dc), dc.to_numpy()["label"].tolist()) == (["my cat.jpg", "b.png"], [11, 2])


def test_lists_of_four_classes_masks_boxes_and_bare_images(tmp_path, two):
    def batch(name, text, *targets, **keys):
        return convert(image_pipeline(*targets, **keys), write(two / f"{name}.txt", text), tmp_path / name).to_numpy()

    assert batch("a", "b.png [0, 0, 1, 0]\nmy cat.jpg [0, 0, 0, 1]", labels=True)["label"].tolist() == [2, 3]
    np.testing.assert_array_equal(batch("b", "my cat.jpg m 1.png", "mask")["mask"], [noise(2, (12, 16))])
    text = "b.png [2, 4, 8, 12]\nmy cat.jpg [[0, 0, 2, 2], [4, 4, 6.5, 8]]\nm 1.png []"
    boxes = lists_of(batch("c", text, "boxes", resize=[3, 8]), "boxes")
    assert boxes == [[[1, 1, 4, 3]], [[0, 0, 1, 0.5], [2, 1, 3.25, 2]], []]
    assert batch("d", "b.png\nmy cat.jpg")["image"].shape == (2, 12, 16, 3)


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("b.png 1\n\ngone.png 2", "image", r"gone.png: there is no such file.*list.txt, line 3"),
        ("b.png m 1.png\nmy cat.jpg", "mask", r"my cat.jpg: it has no mask.*list.txt, line 2"),
        ("b.pgn 1\nb.png 1", "image", "list.txt, line 1: 'b.pgn 1' names no image"),
        ("b.png [1, 2, 3, 4]\nmy cat.jpg [1, 2, 3]", "boxes", r"line 2: \[1.0, 2.0, 3.0\] is no box"),
        ("b.png [1, 2, 3, 4", "boxes", "line 1: cannot read"),
        ("b.png [5, 5, 2, 2]", "boxes", r"is not \[xmin, ymin, xmax, ymax\].*line 1"),
        ("b.png [0, 1, 1]", "image", "line 1: .* is no class"),
        ("b.png 1\nmy cat.jpg n/a", "image", "line 2 has the class 'n/a', and .*line 1 the number 1"),
        ("b.png,1,checked", "image", "line 1: '1,checked' is more than a class"),
        (",file,class\n0,b.png,1", "image", "line 2: '0' comes before the image"),
        ("b.png 1\nb.png 2", "image", r"b.png is in the list twice \(again at .*line 2"),
    ],
)
def test_a_bad_line_of_a_list_is_named(tmp_path, two, text, target, message):
    with pytest.raises(DataError, match=message):
        convert(image_pipeline(*{target} - {"image"}), write(two / "list.txt", text), tmp_path / "s")


FRAMES = [
    {
        "frame": "my cat.jpg",
        "mask": None,
        "objects": [{"object_class": [0, 1], "bb": [0, 0, 8, 6]}, {"object_class": 1, "bb": [2, 2, 4, 4]}],
    },
    {"frame": "b.png", "mask": "null", "objects": [{"object_class": 0, "bb": [4, 2, 6, 8]}]},
]


@pytest.mark.parametrize("mask_path", [None, "null", ""])
def test_the_json_layout(tmp_path, two, mask_path):
    text = json.dumps({"source_path": "in", "mask_path": mask_path, "meta": FRAMES}, indent=1).replace("\n", "\r\n")
    pipeline = image_pipeline("boxes", "box_class", labels=True, resize=[6, 8])
    batch = convert(pipeline, write(tmp_path / "a.json", "\ufeff" + text), tmp_path / "s").to_numpy()
    assert lists_of(batch, "boxes") == [[[0, 0, 4, 3], [1, 1, 2, 2]], [[2, 1, 3, 4]]]
    assert (lists_of(batch, "box_class"), batch["label"].tolist()) == ([[1, 1], [0]], [1, 0])


def test_json_masks_and_faults(tmp_path, two):
    layout = {"source_path": str(two), "mask_path": "in", "meta": [{"frame": "b.png", "mask": "m 1.png"}]}
    dc = convert(image_pipeline("mask"), write(tmp_path / "a.json", json.dumps(layout)), tmp_path / "s")
    np.testing.assert_array_equal(dc.to_numpy()["mask"], [noise(2, (12, 16))])
    faults = {
        '{"meta": [\n{"frame": 1,}]}': "not JSON.*line 2",
        "[" * 100_000: "not JSON",
        '{"meta": [{}]}': r"meta\[0\]",
    }
    for text, message in faults.items():
        with pytest.raises(DataError, match=f"a.json.*{message}"):
            convert(image_pipeline(), write(tmp_path / "a.json", text), tmp_path / "t")


def test_damaged_lists_give_images_or_a_message(tmp_path):
    rng, source, listed = random.Random(0), Source(format="images"), 0
    texts = {
        "a.txt": "a.png [[1, 2, 3, 4], [0, 0, 1, 1]]\nb.jpg 3\nc.png m.png",
        "a.json": json.dumps({"meta": FRAMES}),
    }
    for _ in range(600):
        name = rng.choice(list(texts))
        text = list(texts[name])
        for _ in range(rng.randint(1, 2)):
            text[rng.randrange(len(text))] = rng.choice([*'[]{}",.e-\n\0', "", "1e999", "[[]]", "9" * 400, "²"])
        try:
            listed += bool(find_files(write(tmp_path / name, "".join(text)), source))
        except DcdaskError:
            continue
    assert listed > 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation>\n<object>", "not XML.*line 2"),
        ("<annotation><object><name>a</name></object></annotation>", "object 1 lacks a number"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "declares entities"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, text, message):
    save_image(tmp_path / "in/a.png", noise(0))
    write(tmp_path / "in/a.xml", text)
    with pytest.raises(DataError, match=f"a.png: its annotation .*a.xml: .*{message}"):
        convert(image_pipeline("boxes"), tmp_path / "in", tmp_path / "s")


def test_boxes_drawn_on_an_image_of_another_size_are_refused(tmp_path):
    save_image(tmp_path / "in/a.png", noise(0))
    voc(tmp_path / "in/a.xml", [("cell", [2, 2, 8, 8])], size=(24, 32))
    with pytest.raises(DataError, match="a.png: it is 16 x 12, and its boxes were drawn on an image of 32 x 24"):
        convert(image_pipeline("boxes"), tmp_path / "in", tmp_path / "s")
    voc(tmp_path / "in/a.xml", [("cell", [2, 2, 8, 8])], size=(0, 0))  # as labelImg writes when it cannot tell
    batch = convert(image_pipeline("boxes"), tmp_path / "in", tmp_path / "s").to_numpy()
    assert lists_of(batch, "boxes") == [[[2, 2, 8, 8]]]
