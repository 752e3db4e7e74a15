"""The table with a row for each value of a metric, which a study stores as `metrics.parquet`.

Its text columns stay dictionary-encoded throughout, which is several times faster than strings.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attriflow.analysis.tables import METRIC_COLUMNS

_TEXT = pa.dictionary(pa.int32(), pa.string())
METRICS_SCHEMA = pa.schema(
    {name: {"seed": pa.int64(), "value": pa.float64()}.get(name, _TEXT) for name in METRIC_COLUMNS}
)
TEXT_COLUMNS = [field.name for field in METRICS_SCHEMA if field.type == _TEXT]
_PLACE = ("dataset", "model", "seed")
UNPLACED_SCHEMA = pa.schema(field for field in METRICS_SCHEMA if field.name not in _PLACE)
"""The columns of the values of one model on one data set under one seed."""


def placed(values: pa.Table, dataset: str, model: str, seed: int | None) -> pa.Table:
    """Values with the columns of `UNPLACED_SCHEMA`, completed by the data set, model and seed that they are from."""
    for name, constant in zip(_PLACE, (dataset, model, seed), strict=True):
        column = pa.array([constant], METRICS_SCHEMA.field(name).type).take(np.zeros(len(values), np.int32))
        values = values.append_column(name, column)
    return values.select(METRIC_COLUMNS)


def sorted_values(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of these tables from `placed` as one table, sorted by seed, method, variant, example and metric."""
    values = pa.concat_tables(tables).combine_chunks()
    columns = {name: values[name].combine_chunks() for name in METRIC_COLUMNS}
    columns |= {name: _with_sorted_dictionary(columns[name]) for name in TEXT_COLUMNS}
    keys = [columns[name].indices.to_numpy() for name in ("metric", "example_id", "variant", "method")]
    keys = [key.astype(np.min_scalar_type(key.max(initial=0))) for key in (*keys, columns["seed"].to_numpy())]
    return pa.table(columns, schema=METRICS_SCHEMA).take(np.lexsort(keys))


def _with_sorted_dictionary(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """`column` encoded anew, so that its codes sort in the order of its strings."""
    names = column.dictionary.sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(column.dictionary, names).take(column.indices), names)
