"""How views.json was made from the store beside it: `python tests/format1/make_views.py`. It is never made again.

Some views copy their rows, and a state names those copies. So how they are cut and named is part of the format.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd

import dcdask

HERE = Path(__file__).parent
LOADERS = {
    "filter": lambda dc: (dc.filter("id % 3 > 0"), {}),
    "fold": lambda dc: (dc.folds(3)[1][0], {}),
    "join": lambda dc: (dc.join(pd.DataFrame({"id": range(89, -1, -1), "other": range(90)}), on="id"), {}),
    "mix": lambda dc: (dcdask.mix({"a": dc.filter("id < 30"), "b": dc.filter("id >= 30")}), {}),
    "sorted": lambda dc: (dc, {"shuffle": False, "order": "sorted"}),
    "budget": lambda dc: (dc, {"max_padded": 9, "buckets": True}),
}


def loader_of(name, folder):
    view, options = LOADERS[name](dcdask.open(shutil.copytree(HERE / "store", Path(folder) / name))["train"])
    return view.batches(4, **{"shuffle": True, "metadata": "id", **options})


if __name__ == "__main__":
    recorded = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in LOADERS:
            loop = iter(loader := loader_of(name, folder))
            next(loop)
            recorded[name] = {"state": loader.state_dict(), "remaining": [batch["id"].tolist() for batch in loop]}
    (HERE / "views.json").write_text(json.dumps(recorded) + "\n")
