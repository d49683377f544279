# Pairs of images in A/ and B/, both scaled to the range from -1 to 1.
source:
  format: images
  resize: [256, 256]
  files:
    hold_out: 0.2

inputs:
  image:
    columns: image
    normalize: &tanh {center: 127.5, scale: 0.00784313725490196}
  paired:
    columns: paired
    normalize: *tanh

splits:
  by: file_split
  values: {val: val, test: test}
  optional: [val, test]
