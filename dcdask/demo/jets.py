"""Small ROOT files with the branches that the pipeline `deepntuple` reads. The values are random, not physics."""

import os
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from dcdask.columns import Array
from dcdask.errors import UsageError
from dcdask.pipeline import shipped


def write_files(folder: str | os.PathLike[str], files: int = 4, entries: int = 5000) -> list[Path]:
    """Write `jets_N.root`, `files.txt` and `pipeline.yaml`, and return the ROOT files. What is there already stays."""
    paths = [Path(folder, f"jets_{number}.root") for number in range(files)]
    pipeline = shipped()["deepntuple"].read_text().partition("\n")[2]
    texts = {
        "files.txt": "".join(f"{path.name}\n" for path in paths),
        "pipeline.yaml": f"# Flavour tagging on made-up jets: one row is one jet.\n{pipeline}",
    }
    try:
        os.makedirs(folder, exist_ok=True)
        for number, path in enumerate(paths):
            if not path.exists():
                _write_root(path, _jets(np.random.default_rng(number), entries, number * entries))
        for name, text in texts.items():
            if not Path(folder, name).exists():
                Path(folder, name).write_text(text)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Give the demo another folder.") from None
    return paths


def _write_root(path: Path, branches: dict[str, Any]) -> None:
    partial = path.with_name(f".{path.name}")
    with uproot.recreate(partial) as file:
        types = {name: ak.type(values).content for name, values in branches.items()}
        file.mktree("deepntuplizer/tree", types).extend(branches)
    partial.rename(path)


def _jets(rng: np.random.Generator, n: int, first: int) -> dict[str, Any]:
    flavour = rng.choice(4, n, p=[0.3, 0.15, 0.3, 0.25])
    lifetime = np.array([1.0, 0.4, 0, 0])[flavour]
    pt = 20 + rng.gamma(2, np.array([22, 19, 16, 14])[flavour])
    charged, neutral = 2 + rng.poisson(7 + 4 * (flavour == 3) + 2 * lifetime), rng.poisson(6, n)
    vertices = rng.poisson(0.05 + 1.5 * lifetime)

    def each(values: Array, counts: Array) -> Array:
        return np.repeat(values, counts)

    return {
        "event_no": (first + np.arange(n)) // 4,
        "jet_pt": pt.astype("f4"),
        "jet_eta": rng.normal(0, 1.1 + 0.1 * flavour).astype("f4"),
        "gen_pt": (pt * rng.normal(1 + 0.05 * lifetime, 0.1)).astype("f4"),
        "npv": rng.poisson(28, n).astype("i4"),
        "QG_mult": (charged + neutral).astype("i4"),
        **{name: (flavour == number).astype("i4") for number, name in enumerate(["isB", "isC", "isUDS", "isG"])},
        "Cpfcan": _collection(
            charged,
            pt=rng.exponential(each(0.6 * pt / charged, charged)),
            etarel=rng.normal(0, 0.13, charged.sum()),
            phirel=rng.normal(0, 0.13, charged.sum()),
            dxy=rng.laplace(0, each(0.02 + 0.012 * lifetime, charged)),
            highPurity=rng.random(charged.sum()) < 0.9,
        ),
        "Npfcan": _collection(
            neutral, pt=rng.exponential(each(0.06 * pt, neutral)), HadFrac=rng.beta(0.4, 1, neutral.sum())
        ),
        "sv": _collection(
            vertices,
            pt=rng.uniform(0.1, 0.7, vertices.sum()) * each(pt, vertices),
            mass=rng.gamma(3, each(0.25 + 0.45 * lifetime, vertices)),
            d3d=rng.exponential(each(0.3 + 0.5 * lifetime, vertices)),
        ),
    }


def _collection(counts: Array, **members: Array) -> Any:
    return ak.zip({name: ak.unflatten(values.astype("f4"), counts) for name, values in members.items()})
