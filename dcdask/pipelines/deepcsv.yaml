# DeepCSV, as DeepJetCore prepares it, from DeepNtuples: one row is one jet.
source:
  tree: deepntuplizer/tree

inputs:
  global:
    columns:
      - jet_pt
      - jet_eta
      - TagVarCSV_jetNSecondaryVertices
      - TagVarCSV_trackSumJetEtRatio
      - TagVarCSV_trackSumJetDeltaR
      - TagVarCSV_vertexCategory
      - TagVarCSV_trackSip2dValAboveCharm
      - TagVarCSV_trackSip2dSigAboveCharm
      - TagVarCSV_trackSip3dValAboveCharm
      - TagVarCSV_trackSip3dSigAboveCharm
      - TagVarCSV_jetNSelectedTracks
      - TagVarCSV_jetNTracksEtaRel
  tracks:
    columns:
      - TagVarCSVTrk_trackJetDistVal
      - TagVarCSVTrk_trackPtRel
      - TagVarCSVTrk_trackDeltaR
      - TagVarCSVTrk_trackPtRatio
      - TagVarCSVTrk_trackSip3dSig
      - TagVarCSVTrk_trackSip2dSig
      - TagVarCSVTrk_trackDecayLenVal
    length: 6
  eta_rel:
    columns: [TagVarCSV_trackEtaRel]
    length: 4
  vertex:
    columns:
      - TagVarCSV_vertexMass
      - TagVarCSV_vertexNTracks
      - TagVarCSV_vertexEnergyRatio
      - TagVarCSV_vertexJetDeltaR
      - TagVarCSV_flightDistance2dVal
      - TagVarCSV_flightDistance2dSig
      - TagVarCSV_flightDistance3dVal
      - TagVarCSV_flightDistance3dSig
    length: 1

labels:
  classes:
    b: isB or isLeptonicB or isLeptonicB_C
    bb: isBB or isGBB
    c: isC or isCC or isGCC
    udsg: isUD or isS or isG
  unmatched: drop  # the jets with isUndefined

metadata: [jet_pt, jet_eta]

weights:
  method: reference
  reference: isB
  classes: [isB, isBB, isGBB, isLeptonicB, isLeptonicB_C, isC, isCC, isGCC, isUD, isS, isG]
  bins:
    jet_pt: [10, 25, 30, 35, 40, 45, 50, 60, 75, 100, 125, 150, 175, 200, 250, 300, 400, 500, 600, 2000]
    jet_eta: [-2.5, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5]
