# Sequences in RETURNN's HDF files: dense frames in `data`, and labels in `classes`, both as they are stored.
# For files without targets, add --set targets=null. For sparse `data`, add
# --set inputs.data.dtype=int32 --set inputs.data.layout=squeezed.
source:
  format: returnn_hdf

inputs:
  data:
    columns: data
    normalize: none

targets:
  classes: classes

metadata: [seq_tag]
