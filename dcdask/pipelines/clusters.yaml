# Clusters of images: images-000.npy of (n, height, width, channels), beside images-000.csv with a line for each.
source:
  format: npy

inputs:
  image:
    columns: data

targets:
  attributes: attributes  # the sidecar's numeric columns, sorted by name

metadata: [image_id]
