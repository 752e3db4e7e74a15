"""Writing an archive's per-example values, and computing its statistics from them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from attriflow.analysis.measured import Measurements, ModelSetup, StudyDesign
from attriflow.analysis.stability import EXAMPLE_COLUMNS
from attriflow.analysis.statistics import Statistics
from attriflow.analysis.value_table import METRICS_SCHEMA
from attriflow.results.archive.scrubbing import Scrubber

_DESIGN = "design.json"
_MAIN = "metrics.parquet"
_ALTERNATIVES = "alternatives.parquet"
_SIMILARITIES = "similarities.parquet"
_VALUES_SCHEMA = pa.schema(
    {field.name: pa.string() if pa.types.is_dictionary(field.type) else field.type for field in METRICS_SCHEMA}
)
_NUMBERS = dict.fromkeys(("k", "n_pairs", "n_other_class"), pa.int64())
_NUMBERS |= dict.fromkeys(("rank_correlation", "top_overlap"), pa.float64())
_SCHEMAS = {
    _MAIN: _VALUES_SCHEMA,
    _ALTERNATIVES: _VALUES_SCHEMA.append(pa.field("alternative", pa.string())),
    _SIMILARITIES: pa.schema({name: _NUMBERS.get(name, pa.string()) for name in EXAMPLE_COLUMNS}),
}


class ArchivedDesign(BaseModel):
    """The content of an archive's `design.json`: all that the statistics need besides the per-example values."""

    design: StudyDesign
    settings: list[ModelSetup]

    @classmethod
    def read(cls, folder: Path) -> "ArchivedDesign":
        return cls.model_validate_json((folder / _DESIGN).read_bytes())


def write_values(folder: Path, design: StudyDesign, measured: Iterable[Measurements], scrubber: Scrubber) -> None:
    """Write a study's per-example values into three Parquet files in `folder`, and `design.json` beside them.

    The files hold the metrics, the metrics under alternative evaluation settings, and the similarities between
    explanations. `scrubber` replaces private paths, names and secrets in them all.
    """
    settings = []
    with (
        _writer(folder, _MAIN) as main,
        _writer(folder, _ALTERNATIVES) as alternatives,
        _writer(folder, _SIMILARITIES) as similarities,
    ):
        for measurement in measured:
            setting = scrubber.model(measurement.setting)
            settings.append(setting)
            main.write_table(scrubber.table(measurement.values))
            for alternative, values in zip(setting.alternatives, measurement.under_alternatives, strict=True):
                names = pa.repeat(alternative.name, len(values))
                alternatives.write_table(scrubber.table(values).append_column("alternative", names))
            similarities.write_table(
                scrubber.table(pa.Table.from_pandas(measurement.similarities, similarities.schema, False))
            )
    archived = ArchivedDesign(design=scrubber.model(design), settings=settings)
    (folder / _DESIGN).write_text(archived.model_dump_json(indent=1), "utf-8")


def _writer(folder: Path, name: str) -> pq.ParquetWriter:
    return pq.ParquetWriter(folder / name, _SCHEMAS[name], compression="zstd")


def compute_statistics(folder: Path, archived: ArchivedDesign | None = None) -> Statistics:
    """Compute the statistics of the values in an archive's `folder`. `archived` can replace its `design.json`."""
    archived = archived or ArchivedDesign.read(folder)
    return Statistics(archived.design, _read_measurements(folder, archived.settings))


def _read_measurements(folder: Path, settings: list[ModelSetup]) -> Iterator[Measurements]:
    def rows(name: str, setting: ModelSetup, **more: str) -> pa.Table:
        conditions = {"dataset": setting.dataset, "model": setting.model} | more
        return pq.read_table(folder / name, filters=[(column, "=", value) for column, value in conditions.items()])

    for setting in settings:
        others = (rows(_ALTERNATIVES, setting, alternative=other.name) for other in setting.alternatives)
        yield Measurements(setting, rows(_MAIN, setting), others, rows(_SIMILARITIES, setting).to_pandas())
