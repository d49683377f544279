"""The inputs of the pipeline `jetclass`, as a script with uproot and Awkward computes them."""

import awkward as ak
import numpy as np
import uproot
from serving import CLASSES, LENGTH


def padded_jets(path):
    """(jets, 21, elements) and the labels."""
    with uproot.open(path) as file:
        a = file["tree"].arrays(filter_name=["part_*", "label_*", "jet_pt", "jet_energy"])
    pt = np.hypot(a.part_px, a.part_py)

    def clipped(values, low=-5, high=5):
        return np.minimum(np.maximum(values, low), high)

    columns = [
        clipped((np.log(pt) - 1.7) * 0.7),
        clipped((np.log(a.part_energy) - 2) * 0.7),
        clipped((np.log(pt / a.jet_pt) + 4.7) * 0.7),
        clipped((np.log(a.part_energy / a.jet_energy) + 4.7) * 0.7),
        clipped((np.hypot(a.part_deta, a.part_dphi) - 0.2) * 4),
        a.part_charge,
        *(a[f"part_is{kind}"] for kind in ("ChargedHadron", "NeutralHadron", "Photon", "Electron", "Muon")),
        *(np.tanh(a.part_d0val), clipped(a.part_d0err, 0, 1), np.tanh(a.part_dzval), clipped(a.part_dzerr, 0, 1)),
        *(a.part_deta, a.part_dphi, a.part_px, a.part_py, a.part_pz, a.part_energy),
    ]
    jets = np.empty((len(a), len(columns), LENGTH), np.float32)
    for number, column in enumerate(columns):
        jets[:, number] = ak.to_numpy(ak.fill_none(ak.pad_none(column, LENGTH, clip=True), np.float32(0)))
    return jets, np.argmax([a[f"label_{name}"].to_numpy() for name in CLASSES], axis=0).astype(np.int32)
