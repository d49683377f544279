# CIFAR-10 or CIFAR-100, with the official train and test splits.
source:
  format: cifar

inputs:
  image:
    columns: image

labels:
  column: class_name

splits:
  by: file_split
  values: {test: [test]}
