"""Rewrite a file with `std::vector` branches in ROOT's default baskets, as the real JetClass files have them."""

import sys

import ROOT

frame, options = ROOT.RDataFrame("tree", sys.argv[2:]), ROOT.RDF.RSnapshotOptions()
names = [str(name) for name in frame.GetColumnNames() if name != "npart"]
for name in (name for name in names if name.startswith("part_")):
    frame = frame.Redefine(name, f"std::vector<float>({name}.begin(), {name}.end())")
options.fCompressionAlgorithm, options.fCompressionLevel = ROOT.RCompressionSetting.EAlgorithm.kLZ4, 1
options.fVector2RVec = False
frame.Snapshot("tree", sys.argv[1], names, options)
