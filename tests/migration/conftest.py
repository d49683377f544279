import awkward as ak
import numpy as np
import pytest
from helpers import write_root


@pytest.fixture(scope="session")
def particle_files(tmp_path_factory):
    """Two files of jets with the sorts of branch that weaver configs read. Some jets have no particle."""
    folder = tmp_path_factory.mktemp("particles")
    return [write_root(folder / f"{name}.root", _jets(700, seed)) for seed, name in enumerate(["qcd_1", "top_22"])]


def _jets(rows, seed):
    rng = np.random.default_rng(seed)
    counts, vertices, kind = rng.integers(0, 10, rows), rng.integers(0, 3, rows), rng.choice(3, rows, p=[0.5, 0.3, 0.2])

    def lists(values, lengths=counts):
        return ak.unflatten(values.astype("f4" if values.dtype.kind == "f" else "i4"), lengths)

    px, py, pz = rng.normal(0, 8, (3, counts.sum()))
    return {
        "event_no": np.arange(rows) + 10_000 * seed,
        "jet_pt": (15 + rng.exponential(40 + 25 * kind)).astype("f4"),
        "jet_eta": rng.normal(0, 1 + 0.2 * kind).astype("f4"),
        "jet_mass": rng.gamma(2, 10, rows).astype("f4"),
        "Jet.Area": rng.uniform(0.4, 0.6, rows).astype("f4"),
        "jet_tight": rng.random(rows) < 0.9,
        "gen_weight": rng.uniform(0.2, 3, rows).astype("f4"),
        "flavour": kind.astype("i4"),
        **{name: (kind == number).astype("i4") for number, name in enumerate(["is_q", "is_c", "is_b"])},
        "moments": rng.normal(size=(rows, 3)).astype("f4"),
        "part_px": lists(px),
        "part_py": lists(py),
        "part_pz": lists(pz),
        "part_energy": lists(np.sqrt(px**2 + py**2 + pz**2 + 25)),
        "part_d0": lists(rng.standard_cauchy(counts.sum())),
        "part_pid": lists(rng.choice([11, -11, 22, 211, -211], counts.sum())),
        "sv_mass": lists(rng.gamma(2, 1, vertices.sum()), vertices),
    }
