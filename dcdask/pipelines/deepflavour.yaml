# DeepFlavour (DeepJet), as DeepJetCore prepares it, from DeepNtuples: one row is one jet.
source:
  tree: deepntuplizer/tree

inputs:
  global:
    columns:
      - jet_pt
      - jet_eta
      - nCpfcand
      - nNpfcand
      - nsv
      - npv
      - TagVarCSV_trackSumJetEtRatio
      - TagVarCSV_trackSumJetDeltaR
      - TagVarCSV_vertexCategory
      - TagVarCSV_trackSip2dValAboveCharm
      - TagVarCSV_trackSip2dSigAboveCharm
      - TagVarCSV_trackSip3dValAboveCharm
      - TagVarCSV_trackSip3dSigAboveCharm
      - TagVarCSV_jetNSelectedTracks
      - TagVarCSV_jetNTracksEtaRel
  charged:
    columns:
      - Cpfcan_BtagPf_trackEtaRel
      - Cpfcan_BtagPf_trackPtRel
      - Cpfcan_BtagPf_trackPPar
      - Cpfcan_BtagPf_trackDeltaR
      - Cpfcan_BtagPf_trackPParRatio
      - Cpfcan_BtagPf_trackSip2dVal
      - Cpfcan_BtagPf_trackSip2dSig
      - Cpfcan_BtagPf_trackSip3dVal
      - Cpfcan_BtagPf_trackSip3dSig
      - Cpfcan_BtagPf_trackJetDistVal
      - Cpfcan_ptrel
      - Cpfcan_drminsv
      - Cpfcan_VTX_ass
      - Cpfcan_puppiw
      - Cpfcan_chi2
      - Cpfcan_quality
    length: 25
  neutral:
    columns: [Npfcan_ptrel, Npfcan_deltaR, Npfcan_isGamma, Npfcan_HadFrac, Npfcan_drminsv, Npfcan_puppiw]
    length: 25
  vertices:
    columns:
      - sv_pt
      - sv_deltaR
      - sv_mass
      - sv_ntracks
      - sv_chi2
      - sv_normchi2
      - sv_dxy
      - sv_dxysig
      - sv_d3d
      - sv_d3dsig
      - sv_costhetasvpv
      - sv_enratio
    length: 4

labels:
  classes:
    b: isB
    bb: isBB or isGBB
    lepb: isLeptonicB or isLeptonicB_C
    c: isC or isCC or isGCC
    uds: isUD or isS
    g: isG
  unmatched: drop  # the jets with isUndefined

metadata: [jet_pt, jet_eta]

weights:
  method: reference
  reference: isB
  classes: [isB, isBB, isGBB, isLeptonicB, isLeptonicB_C, isC, isCC, isGCC, isUD, isS, isG]
  bins:
    jet_pt: [10, 25, 30, 35, 40, 45, 50, 60, 75, 100, 125, 150, 175, 200, 250, 300, 400, 500, 600, 2000]
    jet_eta: [-2.5, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5]
