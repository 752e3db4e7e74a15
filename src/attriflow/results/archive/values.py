"""The per-example values in an archive, with all else that its tables are computed from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from attriflow.analysis.measured import Design, Measured, Setting
from attriflow.analysis.stability import EXAMPLE_COLUMNS
from attriflow.analysis.statistics import Statistics
from attriflow.results.archive.scrubbing import Scrubber
from attriflow.stages.values import SCHEMA

_DESIGN = "design.json"
_MAIN, _ALTERNATIVES, _SIMILARITIES = "metrics.parquet", "alternatives.parquet", "similarities.parquet"
_PLAIN = pa.schema({one.name: pa.string() if pa.types.is_dictionary(one.type) else one.type for one in SCHEMA})
_NUMBERS = dict.fromkeys(("k", "n_pairs", "n_other_class"), pa.int64())
_NUMBERS |= dict.fromkeys(("rank_correlation", "top_overlap"), pa.float64())
_SCHEMAS = {
    _MAIN: _PLAIN,
    _ALTERNATIVES: _PLAIN.append(pa.field("alternative", pa.string())),
    _SIMILARITIES: pa.schema({name: _NUMBERS.get(name, pa.string()) for name in EXAMPLE_COLUMNS}),
}


class Described(BaseModel):
    """The content of `design.json`."""

    design: Design
    settings: list[Setting]

    @classmethod
    def read(cls, folder: Path) -> "Described":
        return cls.model_validate_json((folder / _DESIGN).read_bytes())


def write_values(folder: Path, design: Design, measured: Iterable[Measured], scrubber: Scrubber) -> None:
    settings = []
    with (
        _writer(folder, _MAIN) as main,
        _writer(folder, _ALTERNATIVES) as alternatives,
        _writer(folder, _SIMILARITIES) as similarities,
    ):
        for one in measured:
            settings.append(setting := scrubber.model(one.setting))
            main.write_table(scrubber.table(one.values))
            for alternative, values in zip(setting.alternatives, one.under_alternatives, strict=True):
                names = pa.repeat(alternative.name, len(values))
                alternatives.write_table(scrubber.table(values).append_column("alternative", names))
            similarities.write_table(scrubber.table(pa.Table.from_pandas(one.similarities, similarities.schema, False)))
    described = Described(design=scrubber.model(design), settings=settings)
    (folder / _DESIGN).write_text(described.model_dump_json(indent=1), "utf-8")


def _writer(folder: Path, name: str) -> pq.ParquetWriter:
    return pq.ParquetWriter(folder / name, _SCHEMAS[name], compression="zstd")


def statistics_of(folder: Path, described: Described | None = None) -> Statistics:
    """The statistics of an archive's values. By default they are described as the archive describes them."""
    described = described or Described.read(folder)
    return Statistics(described.design, _read(folder, described.settings))


def _read(folder: Path, settings: list[Setting]) -> Iterator[Measured]:
    def rows(name: str, setting: Setting, **more: str) -> pa.Table:
        wanted = {"dataset": setting.dataset, "model": setting.model} | more
        return pq.read_table(folder / name, filters=[(column, "=", value) for column, value in wanted.items()])

    for setting in settings:
        others = (rows(_ALTERNATIVES, setting, alternative=one.name) for one in setting.alternatives)
        yield Measured(setting, rows(_MAIN, setting), others, rows(_SIMILARITIES, setting).to_pandas())
