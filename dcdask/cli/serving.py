"""`dcdask predict` and `dcdask export`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from dcdask.cli.common import Json, Output, failures_as_json, print_json
from dcdask.errors import listing
from dcdask.serving.options import PredictOptions


def predict(
    store: str,
    model: str,
    /,
    *,
    output: Output,
    split: str | None = None,
    options: Annotated[PredictOptions | None, Parameter(name="*", consume_multiple=True)] = None,
    as_json: Json = False,
) -> None:
    """Run an ONNX model, and write friend trees or a table. The same command again resumes.

    Parameters
    ----------
    store
        STORE, STORE@3 or STORE@tag.
    model
        An ONNX file whose inputs are named as the batch's keys.
    output
        A folder, for a ROOT friend tree for each source file; or NAME.parquet, for one table.
    split
        Only the rows of this split.
    """
    import dcdask

    given = asdict(options or PredictOptions())
    given |= {key: _split_at_commas(given[key]) for key in ("names", "metadata")}
    with failures_as_json(as_json):
        dc = dcdask.open(store)
        done = dcdask.predict(dc if split is None else dc[split], model, output, **given)
    if as_json:
        print_json(asdict(done))
        return
    print(f"{done.output}: {done.rows:,} rows in {len(set(done.files.values())):,} file(s): {listing(done.columns)}")
    print(f"{done.tasks_run:,} task(s) run and {done.tasks_reused:,} reused.")


def export(
    store: str,
    /,
    *,
    output: Output,
    names: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    arranged: bool = False,
    no_cmssw: bool = False,
) -> None:
    """Write the preprocessing for production: CMSSW's preprocess.json, and the pipeline with its statistics frozen.

    Parameters
    ----------
    store
        STORE, STORE@3 or STORE@tag.
    output
        The folder for preprocess.json and pipeline.yaml.
    names
        The model's outputs. Default: prob_CLASS.
    arranged
        CMSSW's producer already cuts and sorts each list as `where` and `sort_by` do.
    no_cmssw
        Write pipeline.yaml alone.
    """
    import dcdask

    for path in dcdask.export(store, output, names=_split_at_commas(names), cmssw=not no_cmssw, arranged=arranged):
        print(f"Wrote {path}")


def _split_at_commas(words: list[str] | tuple[str, ...]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]
