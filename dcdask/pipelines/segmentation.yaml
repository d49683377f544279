# Images with masks: images/ beside masks/, or a list of both.
source:
  format: images
  resize: [256, 256]
  files:
    hold_out: 0.2

inputs:
  image:
    columns: image

targets:
  mask: mask

splits:
  by: file_split
  values: {val: val, test: test}
  optional: [val, test]
