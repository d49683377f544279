# Long EEG recordings, a segment a line: <animal>/<BL|EPG|STIM>/EPG-2016-04-07T04-59-42-filter-5s-720-new.csv
source:
  format: segments
  path_pattern: '(?P<animal>[^/]+)/(?P<stage>BL|EPG|STIM)/[^/]*?(?P<time>\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d?)[^/]*$'
  files:
    # Each animal's baseline has a clock of its own.
    timeline: {within: [animal, stage == "BL"]}
    hold_out: {share: 0.2, by: animal}

inputs:
  signal:
    columns: signal
    store_dtype: float32
    normalize: none  # dcdask.transforms.zscore treats each row by itself

labels:
  classes:
    BL: stage == "BL"
    EPG: stage in ["EPG", "STIM"]

metadata: [animal, stage, hours, name]

splits:
  by: file_split
  values: {val: val, test: test}
  optional: [val, test]
