"""Epochs of recordings, images and .npy clusters against the loops that they replace; and many small images."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import CACHE, cpu_seconds, fresh, race, rows_of, show
from PIL import Image

import dcdask
from dcdask import transforms

BATCH = 64
rng = np.random.default_rng(0)


def made(name: str, write: Callable[[Path], None]) -> Path:
    """A folder of inputs, written on first use."""
    if not (folder := CACHE / name).exists():
        draft = fresh(name)
        draft.mkdir()
        write(draft)
        draft.rename(folder)
    return folder


def converted(what: str, pipeline: object, files: object, store: Path | None = None, **options: object):
    start = cpu_seconds()
    dc = dcdask.convert(pipeline, files, store or fresh(), workers=0, progress=False, **options)
    show(f"{what}: conversion in one process", cpu_seconds() - start, "CPU-s")
    return dc


def compare(what: str, theirs: str, baseline: Callable[[], int], loader: object, least: float | None = None) -> None:
    timings = race({"dcdask": lambda: rows_of(loader), "baseline": baseline})
    assert timings["dcdask"].result == timings["baseline"].result
    show(f"{what}: dcdask", timings["dcdask"].rate, "rows/CPU-s")
    show(f"{what}: {theirs}", timings["baseline"].rate, "rows/CPU-s")
    show(f"{what}: ratio", timings["dcdask"].rate / timings["baseline"].rate, "x", least=least)


def photo(height: int, width: int) -> np.ndarray:
    """Smooth shapes with grain, which JPEG packs about as tightly as a photograph."""
    coarse = Image.fromarray(rng.integers(0, 256, (height // 16 + 1, width // 16 + 1, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.integers(-12, 13, (height, width, 1), np.int16), 0, 255).astype(np.uint8)


def recordings() -> None:
    def write(folder: Path) -> None:
        for hour in range(4):
            frame = pd.DataFrame(rng.normal(0, 50, (720, 2560)).round(3), index=[["rat"] * 720, [hour % 2] * 720])
            (parent := folder / f"rat{hour // 2}" / ("BL", "EPG")[hour % 2]).mkdir(parents=True)
            frame.to_csv(parent / f"EPG-2016-04-07T0{hour}-59-42-filter-5s-720-new.csv", header=False)

    def with_pandas() -> int:
        rows = 0
        for path in folder.rglob("*.csv"):
            x = pd.read_csv(path, header=None).iloc[:, 2:].to_numpy(np.float32)
            x = (x - x.mean(axis=1, keepdims=True)) / (x.std(axis=1, keepdims=True) + 1e-13)
            rows += rows_of({"x": x[part]} for part in np.split(rng.permutation(720), range(BATCH, 720, BATCH)))
        return rows

    folder = made("eeg-4x720", write)
    loader = converted("EEG, 4 hours", "eeg", folder).batches(BATCH, shuffle=True, transform=transforms.zscore())
    compare("EEG epoch, z-scored", "pandas.read_csv", with_pandas, loader, least=20)


def images() -> None:
    def write(folder: Path) -> None:
        for number in range(600):
            (parent := folder / f"class{number % 4}").mkdir(exist_ok=True)
            Image.fromarray(photo(375, 500)).save(parent / f"{number}.jpg", quality=90)

    def decoded(path: Path) -> np.ndarray:
        """What torchvision's ImageFolder does with Resize, ToTensor and Normalize."""
        image = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
        x = np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1)).astype(np.float32) / 255
        return (x - mean) / std

    def with_pillow() -> int:
        parts = np.split(rng.permutation(len(paths)), range(BATCH, len(paths), BATCH))
        return rows_of({"x": np.stack([decoded(paths[number]) for number in part])} for part in parts)

    folder = made("jpeg-600", write)
    paths, mean, std = list(folder.rglob("*.jpg")), np.full((3, 1, 1), 0.45, "f4"), np.full((3, 1, 1), 0.22, "f4")
    dc = converted("600 JPEGs to 224 x 224", "images", folder)
    compare("Image epoch", "decode and resize", with_pillow, dc.batches(BATCH, shuffle=True), least=5)
    batch = dc.head(BATCH)
    moves = {
        "crop": transforms.random_crop(padding=8),
        "flip": transforms.random_flip(),
        "rotation": transforms.random_rotation(15),
    }
    for name, timing in race({name: lambda f=f: len(f(batch, rng)["image"]) for name, f in moves.items()}).items():
        show(f"Random {name} of 224 x 224 images", timing.rate, "rows/CPU-s")


def clusters() -> None:
    def write(folder: Path) -> None:
        for number in range(4):
            np.save(folder / f"images-{number:03d}.npy", np.stack([photo(64, 64) for _ in range(2500)]))
            sidecar = pd.DataFrame(rng.choice([-1, 1], (2500, 40))).add_prefix("attribute")
            sidecar.to_csv(folder / f"images-{number:03d}.csv", index_label="image_id")

    def gathered() -> int:
        maps, rows = [np.load(path, mmap_mode="r") for path in sorted(folder.glob("*.npy"))], 0
        for part in np.split(rng.permutation(10_000), range(BATCH, 10_000, BATCH)):
            x = np.stack([maps[row // 2500][row % 2500] for row in part]).astype(np.float32)
            lines = x.reshape(-1, 64 * 3)  # NumPy is several times slower along an axis of 3
            lines -= center
            lines *= scale
            rows += len(x)
        return rows

    folder = made("npy-4x2500", write)
    dc = converted("10,000 images in .npy", "clusters", folder)
    center, scale = (np.tile(each.to_numpy("f4"), 64) for each in (dc.stats["mean"], 1 / dc.stats["std"]))
    compare(".npy epoch", "memory-mapped gather", gathered, dc.batches(BATCH, shuffle=True), least=0.5)


def small_images() -> None:
    def write(folder: Path, numbers: range = range(50_000)) -> None:
        for number in numbers:
            (parent := folder / f"class{number % 10}").mkdir(exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(parent / f"{number}.jpg")

    folder, store, added = made("jpeg-50000", write), fresh(), fresh("added")
    dc = converted("50,000 small images", "images", folder, store, set=["source.resize=[32, 32]"])
    show("50,000 small images: parts", parts := dc.files["parts"].sum(), most=20)
    added.mkdir()
    write(added, range(50_000, 50_100))
    dc = converted("100 more images", "images", [folder, added], store, set=["source.resize=[32, 32]"])
    show("100 more images: old parts that were redone", parts - dc.run.tasks_reused, most=0)
    shutil.rmtree(added)


def tables() -> None:
    def write(folder: Path) -> None:
        frame = pd.DataFrame(rng.normal(size=(300_000, 20)).round(5)).add_prefix("x")
        frame.assign(kind=rng.choice(["a", "b"], len(frame))).to_csv(folder / "table.csv", index=False)

    path = made("csv-300000", write) / "table.csv"
    pipeline = {"inputs": {"x": [f"x{number}" for number in range(20)]}, "labels": {"column": "kind"}}
    contestants = {
        "dcdask": lambda: len(dcdask.convert(pipeline, path, fresh(), workers=0, progress=False)),
        "pandas": lambda: len(pd.read_csv(path)),
    }
    timings = race(contestants, rounds=1)
    show("CSV of 21 columns: whole conversion", timings["dcdask"].rate, "rows/CPU-s")
    show("CSV of 21 columns: pandas.read_csv alone", timings["pandas"].rate, "rows/CPU-s")


if __name__ == "__main__":
    for benchmark in (recordings, images, clusters, small_images, tables):
        benchmark()
