# MNIST or Fashion-MNIST, with the official train and test splits.
source:
  format: mnist

inputs:
  image:
    columns: image

labels:
  column: class_name

splits:
  by: file_split
  values: {test: [test]}
