# Images in a folder for each class, or in a list with their classes.
source:
  format: images
  resize: [224, 224]
  files:
    hold_out: {share: 0.2, per: class_name}

inputs:
  image:
    columns: image

labels:
  column: class_name

splits:
  by: file_split
  values: {val: val, test: test}
  optional: [val, test]
