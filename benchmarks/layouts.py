"""Source files in other layouts than those of `make_jets.py`, each with a pipeline. They are made on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
from harness import CACHE, workload
from make_jets import DEEPJET_COLLECTIONS

import dcdask

JETCLASS = dcdask.load_pipeline("jetclass").to_dict()
DEEPJET = {
    "inputs": {"jet": ["jet_pt", "jet_eta", *(f"jet_f{n}" for n in range(13))]}
    | {
        name: {"columns": [f"{name}_f{n}" for n in range(width)], "length": 4 if name == "sv" else 25}
        for name, (_, width) in DEEPJET_COLLECTIONS.items()
    },
    "labels": {
        "classes": {"b": "isB or isBB or isLeptonicB", "c": "isC", "light": "isUD or isS or isG"},
        "unmatched": "drop",
    },
    "weights": {"method": "reference", "reference": "b", "bins": {"jet_pt": [10, 30, 50, 100, 200, 2000]}},
    "splits": {"by": "event_no", "fractions": {"train": 0.9, "val": 0.1}},
}
SCALARS = {"inputs": {"x": ["a", "b", "c", "d"]}, "labels": {"column": "kind"}}


def made(name: str, write: Callable[[Path], None]) -> list[Path]:
    path = CACHE / "layouts" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_name(f"draft-{name}"))
        draft.rename(path)
    return [path]


def _jets() -> Any:
    return uproot.concatenate(dict.fromkeys(workload()[:2], "tree"), filter_name=["part_*", "jet_*", "label_*"])


def _tree(path: Path, name: str, pieces: list[dict[str, Any]], compression: Any) -> None:
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree(name, {key: ak.type(values).content for key, values in pieces[0].items()})
        for piece in pieces:
            tree.extend(piece)


def write_rntuple(path: Path) -> None:
    jets = _jets()
    with uproot.recreate(path, compression=uproot.ZSTD(5)) as file:
        ntuple = file.mkrntuple("tree", ak.to_packed(jets[:20_000]))
        for start in range(20_000, len(jets), 20_000):
            ntuple.extend(ak.to_packed(jets[start : start + 20_000]))


def write_parquet(path: Path) -> None:
    ak.to_parquet(_jets(), path, row_group_size=20_000, extensionarray=False)


def write_scalars(path: Path) -> None:
    rng, rows = np.random.default_rng(0), 100_000
    pieces = [{name: rng.normal(size=rows).astype("f4") for name in "abcd"} for _ in range(30)]
    _tree(path, "tree", [piece | {"kind": rng.integers(0, 3, rows, "i4")} for piece in pieces], uproot.ZLIB(1))


def write_nanoaod(path: Path) -> None:
    """1,500 branches under LZMA, most of them trigger bits that nothing reads."""
    rng, rows, pieces = np.random.default_rng(0), 5000, []
    for number in range(20):
        counts = rng.poisson(8, rows)
        total = counts.sum()
        jet = {name: rng.exponential(40, total).astype("f2").astype("f4") for name in ("pt", "eta", "mass")}
        jet |= {"nConstituents": rng.poisson(12, total).astype("u1"), "hadronFlavour": rng.choice([0, 4, 5], total)}
        events = {"run": np.ones(rows, "u4"), "luminosityBlock": np.full(rows, number, "u4")}
        events |= {"event": number * rows + np.arange(rows), "PV_npvs": rng.poisson(30, rows).astype("u1")}
        triggers = {f"HLT_{bit}": np.zeros(rows, bool) for bit in range(1490)}
        pieces.append(events | triggers | {"Jet": ak.unflatten(ak.zip(jet), counts)})
    _tree(path, "Events", pieces, uproot.LZMA(1))


def with_each_input(pipeline: dict[str, Any], **keys: Any) -> dict[str, Any]:
    inputs = {name: spec if isinstance(spec, dict) else {"columns": spec} for name, spec in pipeline["inputs"].items()}
    return pipeline | {"inputs": {name: spec | keys for name, spec in inputs.items()}}


def layouts() -> dict[str, tuple[Any, list[Path]]]:
    deepjet = workload("deepjet", 4, 25_000)
    return {
        "jetclass": (JETCLASS, workload()[:2]),
        "jetclass, sort_by and where": (
            with_each_input(JETCLASS, sort_by="-part_energy", where="part_pt > 1"),
            workload()[:2],
        ),
        "deepjet": (DEEPJET, deepjet),
        "deepjet, robust": (with_each_input(DEEPJET, normalize="robust"), deepjet),
        "RNTuple": (JETCLASS, made("rntuple.root", write_rntuple)),
        "Parquet": (JETCLASS, made("jets.parquet", write_parquet)),
        "NanoAOD": ("nanoaod", made("nanoaod.root", write_nanoaod)),
        "a few scalars": (SCALARS, made("scalars.root", write_scalars)),
    }
