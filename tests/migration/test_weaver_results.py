"""Imported configs give the arrays and weights of the real weaver-core."""

import numpy as np
import pytest
from helpers import convert

import dcdask

pytest.importorskip("weaver")
from weaver.utils.data import fileio, preprocess
from weaver.utils.data.config import DataConfig

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::RuntimeWarning:weaver"),
]  # importing torch takes seconds
LABELS = "labels: {type: simple, value: [is_q, is_c, is_b]}\n"
PLAIN = "inputs: {jet: {length: null, vars: [jet_pt, jet_eta]}}\n"


def by_weaver(path, files, monkeypatch, training=True):
    """The batch of all rows, as weaver's data set makes it."""
    from weaver.utils import dataset

    monkeypatch.setattr(preprocess.time, "sleep", lambda seconds: None)  # it pauses after a warning
    files, config = list(map(str, files)), DataConfig.load(path, load_observers=not training)
    if config._missing_standardization_info:
        config = preprocess.AutoStandardizer(files, config).produce()
    if config.weight_name and not config.use_precomputed_weights:
        config = preprocess.WeightMaker(files, config).produce()
    options = {"training": training, "mode": "train" if training else "test", "reweight": False, "shuffle": False}
    arrays, _ = dataset._load_next(config, files, None, options)
    batch = {name: arrays[f"_{name}"] for name in config.input_names}
    batch |= {name.replace("_label_", "label"): arrays[name] for name in config.label_names}
    if not training:
        return batch | {name: arrays[name] for name in config.observer_names}
    if config.weight_name:
        table = fileio._read_files(files, config.train_load_branches)
        table = preprocess._apply_selection(table, config.selection, config.var_funcs)
        weights = preprocess._build_weights(preprocess._build_new_variables(table, config.train_var_funcs), config)
        batch["weight"] = weights / np.abs(weights).mean()
    return batch


@pytest.fixture
def compare(particle_files, tmp_path, monkeypatch):
    def same(got, expected, atol):
        for key, values in expected.items():
            assert got[key].shape == values.shape, key
            assert got[key].dtype == values.dtype or key not in expected_inputs(), key
            np.testing.assert_allclose(got[key], values, rtol=2e-5, atol=atol, err_msg=key)

    def expected_inputs():
        return dcdask.load_pipeline(tmp_path / "pipeline.yaml").inputs

    def run(text, test_data=False, atol=2e-5):
        (config := tmp_path / "weaver.yaml").write_text(text)
        dcdask.import_config(config, tmp_path / "pipeline.yaml")
        dc = convert(tmp_path / "pipeline.yaml", particle_files, tmp_path / "train.zarr")
        same(dc.to_numpy(), by_weaver(config, particle_files, monkeypatch), atol)
        if test_data:
            test = convert(tmp_path / "train.zarr", particle_files, tmp_path / "test.zarr")
            assert len(test) != len(dc)
            got = test.to_numpy(metadata=dc.pipeline.metadata)
            same(got, by_weaver(config, particle_files, monkeypatch, training=False), atol)
        return dc

    return run


def test_a_particle_tagger_with_wrap_masks_and_manual_scales(compare):
    dc = compare(
        """
treename: tree
selection: (jet_pt > 25) & (np.abs(jet_eta) < 2.4) & ~(jet_mass < 2) & jet_tight
test_time_selection: (jet_pt > 40) | (ak.num(part_px) > 7)
new_variables:
   part_mask: ak.ones_like(part_energy)
   part_pt: np.hypot(part_px, part_py)
   part_logptrel: np.log(part_pt / jet_pt)
   part_phi: np.arctan2(part_py, part_px)
   part_is_electron: np.abs(part_pid) == 11
   part_tanh: np.tanh(part_d0)
   label_heavy: is_b + is_c
   label_light: 1 - label_heavy
preprocess:
  method: manual
  data_fraction: 0.5
inputs:
   pf:
      length: 6
      pad_mode: wrap
      vars:
         - [part_logptrel, -2.5, 0.7]
         - [part_phi, null, 10]
         - [part_d0, 0, 1, -0.5, 2]
         - part_is_electron
         - [part_tanh, null]
   pf_mask:
      length: 6
      pad_mode: constant
      vars: [[part_mask, null]]
   sv:
      length: 3
      vars:
         - [sv_mass, 2, 0.5, -1, 1, -9]
labels:
   type: simple
   value: [label_light, label_heavy]
observers: [event_no, jet_pt]
weights:
""",
        test_data=True,
    )
    assert (dc.shapes["pf"], dc.shapes["pf_mask"], dc.classes) == ((5, 6), (1, 6), ["label_light", "label_heavy"])


def test_auto_standardisation_and_every_shape_of_input(compare):
    compare(
        """
selection: jet_pt > 30
branch_magic: {_DOT_: .}
file_magic: {era: {'top_\\d\\d': 2.5, 'nothing': 7}}
new_variables:
   part_mask: ak.ones_like(part_px)
   mass: jet_mass
   eta: jet_eta
preprocess: {method: auto, data_fraction: 1}
inputs:
   features: {length: 4, vars: [part_px, part_d0, [part_pid, null], [part_py, auto, 1, -1, 1]]}
   features_mask: {length: 4, vars: [part_mask]}
   globals: {length: 1, vars: [jet_pt, Jet_DOT_Area, [era, null]]}
   wrapped: {length: 1, pad_mode: wrap, vars: [eta]}
   padded: {length: 3, vars: [[mass, 10, 0.1, -5, 5, 7]]}
   fixed: {length: 5, vars: [moments]}
   flat: {length: null, vars: [jet_eta, is_b]}
   alone: {length: null, vars: [jet_mass]}
"""
        + LABELS
    )


def test_stored_preprocessing_and_custom_labels(compare):
    compare("""
preprocess:
  method: auto
  params:
    part_px: {length: 4, pad_mode: constant, center: 0.25, scale: 0.125, min: -1, max: 1, pad_value: 3}
inputs: {part: {length: 4, vars: [part_px]}}
labels:
  type: custom
  value:
    flavour: flavour
    index: np.argmax(np.stack([is_b, is_c, is_q], axis=1), axis=1)
    response: np.log(jet_mass / jet_pt)
    each: _pad(np.abs(part_pid), 4, value=-1, dtype='int64')
""")


EACH_ROW = [
    "ak.sum(part_energy * (part_pid == 22), axis=1) / jet_pt",
    "ak.num(part_px[part_px > 0]) + ak.count_nonzero(part_pid == 11, axis=-1)",
    "ak.fill_none(ak.max(part_px, axis=1), -1) - np.nan_to_num(ak.mean(part_py, axis=1))",
    "ak.fill_none(ak.pad_none(sv_mass, 2, clip=True)[:, 1], 0) + ak.fill_none(ak.firsts(part_px), 5)",
    "ak.fill_none(ak.firsts(part_py[ak.argmax(part_px, axis=1, keepdims=True)]), 0)",
    "ak.any(part_pid == 22, axis=1) & ak.all(part_d0 < 3, axis=1)",
    "np.where(np.logical_and(jet_pt > 50, np.logical_not(jet_tight)), np.sqrt(jet_pt), -math.pi)",
    "np.clip(jet_eta, -1, None) + _clip(jet_mass, 5, 20) + np.maximum(jet_eta, 0) ** 2 + np.deg2rad(jet_pt)",
    "ak.values_astype(jet_pt, 'int32') % 7 + ((event_no & flavour) == 0) + moments[:, 1]",
    "np.digitize(ak.to_numpy(jet_pt), [30, 50, 100.5]) + np.isin(ak.to_numpy(flavour), [0, 2]) + np.ones(len(jet_pt))",
]
EACH_PARTICLE = [
    "part_py[ak.argsort(part_px, ascending=False)] + ak.sort(part_pz) + ak.local_index(part_px)",
    "_batch_gather(part_d0, _batch_argsort(part_energy))",
    "ak.broadcast_arrays(jet_pt, part_px)[0] * ak.full_like(part_px, 0.5) + ak.zeros_like(part_px)",
    "(part_py + np.pi) % (2 * np.pi) - np.pi + ak.where(part_px > 0, 1, -1) * jet_eta[:, None]",
    "ak.concatenate([sv_mass, part_px[:, :2]], axis=1)",
    "p4.pt + p4.eta + p4.phi + p4.rapidity + p4.mass",
    "(p4 + _p4_from_ptetaphim(jet_pt, jet_eta, 0 * jet_eta, jet_mass)).pt",
    "p4.deltaR(_p4_from_ptetaphie(jet_pt, jet_eta, jet_eta / 2, 9 * jet_pt))",
]


def test_numpy_and_awkward_expressions(compare):
    lines = ["new_variables:", "  p4: _p4_from_pxpypze(part_px, part_py, part_pz, part_energy)"]
    lines += [f"  v{n}: >-\n    {code}" for n, code in enumerate(EACH_ROW + EACH_PARTICLE)]
    lengths = ["null"] * len(EACH_ROW) + ["7"] * len(EACH_PARTICLE)
    lines += ["inputs:", *(f"  x{n}: {{length: {length}, vars: [v{n}]}}" for n, length in enumerate(lengths))]
    compare("\n".join([*lines, LABELS]), atol=1e-4)


BINS = "reweight_vars: {jet_pt: [20, 30, 45, 70, 120, 400, 600], abs_eta: [0, 0.5, 1.2, 2.5]}"


@pytest.mark.parametrize(
    "weights",
    [
        f"reweight_method: flat, reweight_classes: [is_q, is_c, is_b], {BINS}",
        f"reweight_method: ref, reweight_classes: [is_b, is_q, is_c], class_weights: [1, 2.5, 0.5], {BINS}",
        f"reweight_method: flat, reweight_classes: [is_b, hard_q], reweight_threshold: 35, {BINS}",
        f"reweight_method: ref, reweight_classes: [is_q, is_c, is_b], reweight_discard_under_overflow: no, {BINS}",
        f"reweight_method: flat, reweight_classes: [is_q, is_c, is_b], reweight_basewgt: gen_weight ** 2, {BINS}",
        "weight_branches: [gen_weight, jet_eta]",
    ],
    ids=["flat", "ref with shares", "other classes", "overflow", "base weight", "precomputed"],
)
def test_weights_are_weavers_up_to_one_factor(compare, weights):
    variables = "new_variables: {abs_eta: np.abs(jet_eta), hard_q: (is_q == 1) & (jet_mass > 8)}\n"
    section = f"weights: {{use_precomputed_weights: {'branches' in weights}, {weights}}}\n"
    compare("selection: jet_mass > 3\n" + variables + PLAIN + LABELS + section)
