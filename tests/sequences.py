"""Random sequences as plain Python rows, their stores, and batches turned back into such rows."""

import awkward as ak
import numpy as np
from helpers import convert

# For the columns of `sequences`. Nothing is normalised, so that a batch holds the rows' own values.
PIPELINE = {
    "inputs": {"data": {"columns": "frames", "normalize": "none"}},
    "targets": {"align": "align", "words": "words"},
    "metadata": ["seq_tag", "speaker"],
}


def sequences(count, prefix="s", seed=0, longest=12, shortest=1):
    """`frames` (pairs of numbers) and `align` are equally long; `words` is always of another length."""
    rng = np.random.default_rng([seed, *prefix.encode()])
    rows = []
    for number, length in enumerate(rng.integers(shortest, longest + 1, count).tolist()):
        words = rng.choice([n for n in range(1, 5) if n != length])
        rows.append(
            {
                "seq_tag": f"{prefix}{number}",
                "frames": rng.integers(-99, 99, (length, 2)).astype(float).tolist(),
                "align": rng.integers(0, 9, length).tolist(),
                "words": rng.integers(0, 50, words).tolist(),
                "speaker": int(rng.integers(7)),
            }
        )
    return rows


def store_of(rows, folder, pipeline=PIPELINE, files=1):
    """The collection of these rows, which go through Parquet files in a new folder."""
    folder.mkdir(parents=True)
    array = ak.Array(rows)
    if "frames" in array.fields:
        array["frames"] = ak.values_astype(ak.to_regular(array["frames"], axis=2), "float32")
    paths = [folder / f"{number}.parquet" for number in range(files)]
    for path, own in zip(paths, np.array_split(np.arange(len(rows)), files), strict=True):
        ak.to_parquet(ak.to_packed(array[own]), path, extensionarray=False)
    return convert(pipeline, paths, folder / "store.zarr")


def as_rows(*batches):
    """A dict for each row of the batches, with lists unpadded."""
    rows = []
    for batch in batches:
        keys = [key for key in batch if not key.endswith("_mask")]
        for number in range(len(batch[keys[0]])):
            masks = {key: batch[f"{key}_mask"][number] for key in keys if f"{key}_mask" in batch}
            rows.append({key: np.asarray(batch[key][number])[masks.get(key, ...)].tolist() for key in keys})
    return rows


def delivered(row, *metadata):
    """What `as_rows` gives for a row of `sequences` under PIPELINE."""
    return {"data": row["frames"], "align": row["align"], "words": row["words"]} | {key: row[key] for key in metadata}
