"""ROOT: RDataFrame's Define and Snapshot, then RDataLoader on the result.

The definitions are typed C++, optimised once, so that no job pays for compiling them.
"""

import functools

import ROOT
from serving import BATCH, CLASSES, FILES, LENGTH, OUT, serve

DEFINED = {
    "pt": ("px py", "hypot(px, py)"),
    "pt_log": ("pt", "clipped((log(pt) - 1.7f) * 0.7f)"),
    "e_log": ("energy", "clipped((log(energy) - 2.f) * 0.7f)"),
    "logptrel": ("pt jet_pt", "clipped((log(pt / jet_pt) + 4.7f) * 0.7f)"),
    "logerel": ("energy jet_energy", "clipped((log(energy / jet_energy) + 4.7f) * 0.7f)"),
    "deltaR": ("deta dphi", "clipped((hypot(deta, dphi) - 0.2f) * 4.f)"),
    "d0": ("d0val", "tanh(d0val)"),
    "d0err_clipped": ("d0err", "clipped(d0err, 0, 1)"),
    "dz": ("dzval", "tanh(dzval)"),
    "dzerr_clipped": ("dzerr", "clipped(dzerr, 0, 1)"),
}
COLUMNS = [
    f"part_{name}"
    for names in (
        "pt_log e_log logptrel logerel deltaR charge isChargedHadron isNeutralHadron isPhoton isElectron isMuon",
        "d0 d0err_clipped dz dzerr_clipped deta dphi px py pz energy",
    )
    for name in names.split()
]
STORED = [str(OUT / "data" / f"{number}.root") for number in range(len(FILES))]


def definition(name, arguments, body):
    typed = ", ".join(f"float {each}" if "jet_" in each else f"const RVecF &{each}" for each in arguments.split())
    branches = ", ".join(f'"{each}"' if "jet_" in each else f'"part_{each}"' for each in arguments.split())
    return f'.Define("part_{name}", []({typed}) -> RVecF {{ return {body}; }}, {{{branches}}})'


ROOT.gInterpreter.Declare(f"""
#pragma cling optimize(3)
using ROOT::RVecF;
inline RVecF clipped(RVecF values, float low = -5, float high = 5) {{
    for (auto &value : values) value = std::min(std::max(value, low), high);
    return values;
}}
ROOT::RDF::RNode defined(ROOT::RDF::RNode frame) {{
    return frame{"".join(definition(name, *how) for name, how in DEFINED.items())}
        .Define("label", []({", ".join(f"bool {name}" for name in CLASSES)}) {{
            return {" + ".join(f"{number} * {name}" for number, name in enumerate(CLASSES))};
        }}, {{{", ".join(f'"label_{name}"' for name in CLASSES)}}});
}}
""")


def convert():
    (OUT / "data").mkdir(exist_ok=True)
    options = ROOT.RDF.RSnapshotOptions()
    options.fCompressionAlgorithm, options.fCompressionLevel = ROOT.RCompressionSetting.EAlgorithm.kLZ4, 1
    rows = 0
    for source, stored in zip(FILES, STORED, strict=True):
        frame = ROOT.defined(ROOT.RDF.AsRNode(ROOT.RDataFrame("tree", source)))
        count = frame.Count()
        frame.Snapshot("tree", stored, [*COLUMNS, "label", "jet_pt", "jet_eta", "jet_sdmass"], options)
        rows += count.GetValue()
    return rows


@functools.cache
def loader(shuffle):
    return ROOT.Experimental.ML.RDataLoader(
        ROOT.RDataFrame("tree", STORED if shuffle else STORED[:1]),
        batch_size=BATCH,
        batches_in_memory=20,
        columns=[*COLUMNS, "label"],
        max_vec_sizes=dict.fromkeys(COLUMNS, LENGTH),
        target="label",
        shuffle=shuffle,
        drop_remainder=False,
    )


def sample():
    first, *_ = (
        jets[:BATCH].copy() if not number else None for number, (jets, _) in enumerate(loader(False).as_numpy())
    )
    return first.reshape(BATCH, len(COLUMNS), LENGTH)


serve(sample, convert=convert, load=lambda: sum(len(jets) for jets, _ in loader(True).as_numpy()))
