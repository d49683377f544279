"""Small tables, recordings and images for the tests of formats."""

from pathlib import Path

import numpy as np
from helpers import convert
from PIL import Image


def raw(files, store, names, source=None, sections=None, **options):
    """Convert, and give these columns as stored, as lists. The input is the entry number, which every format has."""
    pipeline = {"source": source or {}, "inputs": {"n": "source_entry"}, "metadata": names} | (sections or {})
    frame = convert(pipeline, files, store, **options).metadata()
    return {name: [np.asarray(cell).tolist() for cell in frame[name]] for name in names}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(path)


def noise(seed, shape=(12, 16, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save_image(path, pixels, **keywords):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **keywords)
    return Path(path)


def resized(path, size):
    """What a PyTorch user gets from Pillow."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))


def image_pipeline(*targets, labels=False, **source):
    """Pixels come unchanged."""
    pipeline = {
        "source": {"format": "images", **source},
        "inputs": {"image": {"columns": "image", "dtype": "uint8"}},
        "targets": {name: name for name in targets},
    }
    return pipeline | ({"labels": {"column": "class_name"}} if labels else {})


def file_names(collection):
    return [Path(path).name for path in collection.metadata()["source_file"]]
