# Images with boxes: Pascal VOC, a text list or JSON. Add source.box_classes to number named classes.
source:
  format: images
  resize: [416, 416]
  files:
    hold_out: 0.2

inputs:
  image:
    columns: image

targets:
  boxes: boxes
  box_class: box_class

splits:
  by: file_split
  values: {val: val, test: test}
  optional: [val, test]
