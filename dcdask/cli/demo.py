"""`dcdask demo`."""

import shlex
import statistics
from pathlib import Path


def demo(folder: Path = Path("dcdask-demo"), /, *, workers: int | None = 2) -> None:
    """Make small ROOT files, convert them and train on the batches.

    Parameters
    ----------
    folder
        Where the files and the store go.
    workers
        The processes of the local cluster. 0 works in this process.
    """
    from dcdask.api import summary
    from dcdask.api.converting import convert
    from dcdask.demo import write_files
    from dcdask.demo.classifier import Classifier

    print(f"1. Writing ROOT files of made-up jets, a list of them and a pipeline to {folder}\n")
    paths = write_files(folder)
    pipeline, files, store, page = (
        str(folder / name) for name in ("pipeline.yaml", "files.txt", "jets.zarr", "report.html")
    )
    print(f"2. {shlex.join(['dcdask', 'convert', pipeline, files, '-o', store])}\n", flush=True)
    dc = convert(pipeline, files, store, workers=workers)
    print(summary.describe(summary.info(store)), end="\n\n")

    print(f'3. for batch in dcdask.open({store!r})["train"].batches(256, shuffle=True): ...\n')
    model, loader = Classifier(dc.head(1), len(dc.classes)), dc["train"].batches(256, shuffle=True)
    held_out = dc["val"].to_numpy()
    for epoch in range(1, 4):
        loss = statistics.mean(model.step(batch) for batch in loader)
        right = (model.probabilities(held_out).argmax(axis=1) == held_out["label"]).mean()
        print(f"  epoch {epoch}: loss {loss:.3f}, {right:.0%} of the validation jets tagged correctly")

    print("\nTry next:")
    for words, purpose in [
        (["report", store, "-o", page], "plots of every input (needs the extra `plot`)"),
        (["convert", pipeline, files, "-o", store, "--set", "inputs.charged.length=10"], "reads no ROOT file again"),
        (["init", str(paths[0]), "-o", "mine.yaml"], "a starter pipeline; give it a file of your own"),
    ]:
        print(f"  {shlex.join(['dcdask', *words])}\n      {purpose}")
