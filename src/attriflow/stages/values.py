"""The jobs' values for one data set and model, as one table."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attriflow.analysis.tables import METRIC_COLUMNS
from attriflow.cache.finished import FinishedJob

_TEXT = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema({name: {"seed": pa.int64(), "value": pa.float64()}.get(name, _TEXT) for name in METRIC_COLUMNS})


def read_values(files: Iterable[tuple[FinishedJob, Path]]) -> pa.Table:
    """Sorted. Text stays a dictionary's codes throughout, which is several times faster than strings."""
    texts, parts = [field.name for field in SCHEMA if field.type == _TEXT], []
    for job, file in files:
        values = pq.read_table(file, read_dictionary=texts)
        for name in ("dataset", "model", "seed"):
            own = pa.array([getattr(job.provenance, name)], SCHEMA.field(name).type)
            values = values.append_column(name, own.take(np.zeros(len(values), np.int32)))
        parts.append(values.select(METRIC_COLUMNS))
    values = pa.concat_tables(parts).combine_chunks()
    columns = {name: values[name].combine_chunks() for name in METRIC_COLUMNS}
    columns |= {name: _in_sorted_order(columns[name]) for name in texts}
    keys = [columns[name].indices.to_numpy() for name in ("metric", "example_id", "variant", "method")]
    keys = [key.astype(np.min_scalar_type(key.max(initial=0))) for key in (*keys, columns["seed"].to_numpy())]
    return pa.table(columns, schema=SCHEMA).take(np.lexsort(keys))


def _in_sorted_order(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """With codes that sort as the values do."""
    names = column.dictionary.sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(column.dictionary, names).take(column.indices), names)
