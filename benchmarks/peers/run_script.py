"""The plain script: uproot, `ak.pad_none` and zarr-python."""

import zarr
from padded import padded_jets
from serving import BATCH, FILES, OUT, serve


def convert():
    rows = 0
    for number, path in enumerate(FILES):
        jets, labels = padded_jets(path)
        group = zarr.create_group(OUT / "data" / str(number), overwrite=True)
        group.create_array("jets", data=jets, chunks=(BATCH, *jets.shape[1:]))
        group.create_array("labels", data=labels)
        rows += len(jets)
    return rows


serve(lambda: zarr.open(OUT / "data" / "0")["jets"][:BATCH], convert=convert)
