"""Where a translated config does not do what weaver does."""

from dcdask.migration.weaver_config import Config


def differences(config: Config, indexes: bool) -> list[str]:
    """Those that can arise with this config. `indexes` says whether it indexes one list by another."""
    groups, preprocess, weights = config.inputs.values(), config.preprocess, config.weights
    variables = [preprocess.params.get(variable.name, variable) for group in groups for variable in group.vars]
    auto = any(each.center == "auto" for each in variables) or (
        preprocess.method.startswith("auto") and not preprocess.params
    )
    reweights = weights if weights and not weights.use_precomputed_weights else None
    simple = config.labels and isinstance(config.labels.value, list)
    notes = {
        "Infinite inputs are delivered as 0, like NaN; weaver clips them, or passes them on. NaN and None "
        "are one thing, so `fill_none` and `nan_to_num` replace both, and infinities.": True,
        "Integers and truth values are widened to 64 bits in arithmetic, so they do not wrap and True + True is 2. "
        "`x != y` is false for NaN.": True,
        "All rows are in the split `train`. For validation data, add `splits`, such as "
        "{by: source_entry, fractions: {train: 0.8, val: 0.2}}; statistics and weights then come from `train`.": True,
        "`_label_` is the batch key `label`. A row in no class or in several is an error in test data too, unless "
        "`labels.unmatched` and `labels.overlap` allow it.": simple,
        "`auto` leaves NaN out of the percentiles; weaver counts it as 0.": auto,
        f"`auto` uses all training rows, not `data_fraction: {preprocess.data_fraction:g}` of them.": auto
        and preprocess.data_fraction != 1,
        "The variables of an input must be lists of equal lengths, or all be single values; weaver pads each by "
        "itself.": any(group.length and len(group.vars) > 1 for group in groups),
        "With `wrap`, a single value among lists is 0 in a row whose lists are empty, and an input of single values "
        "alone needs `as_list: true`.": any(group.pad_mode == "wrap" and (group.length or 1) > 1 for group in groups),
        "Without `length`, several fixed arrays are laid end to end; weaver stacks them.": any(
            not group.length and len(group.vars) > 1 for group in groups
        ),
        "A negative value in a list of indices gives a missing value; in weaver it counts from the end.": indexes,
        "Observers are read from training files too. A batch has them with `metadata=[...]`.": config.observers,
        "Monitor variables are kept as metadata: raw, also where they are inputs.": config.monitor_variables,
        "`bucketing` is an option of the loader: `batches(..., buckets=True)`.": config.bucketing,
        "The batch key `weight` is weaver's weight times one factor, which makes its mean 1.": weights,
        "Rows are weighted, not drawn. With `resample=True` each is kept or dropped, and never repeated.": reweights,
        "`resample=True` does not drop rows by their precomputed weights, which stay in `weight`.": weights
        and not reweights,
        "A bin with no training row of a class gives that class weight 1 in other data; weaver gives 0. A row in "
        "several reweighting classes is an error.": reweights,
        "Negative values of `reweight_basewgt` count with their size in the histograms; weaver subtracts them. "
        "`resample=True` leaves this weight in `weight`.": reweights and reweights.reweight_basewgt,
        "The stored `reweight_hists` are not used: the tables are computed from the converted files.": reweights
        and reweights.reweight_hists,
    }
    return [note for note, applies in notes.items() if applies]
