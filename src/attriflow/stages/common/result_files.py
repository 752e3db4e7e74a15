"""Reading and writing the files in which explanations and metric values pass from job to job."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.files import plain, read_json
from attriflow.methods.explanation import Explanation
from attriflow.metrics.values import ValueRow, as_judged, has_failed

ATTRIBUTIONS = "attributions.parquet"
"""The file of an explain job's explanations."""
OUTLINES = "outlines.parquet"
"""The predict job's file of "outlines": explanations with each example's words and model output, but zero scores.

Methods that need no model, such as random scores, fill them in.
"""
VALUES = "values.parquet"
"""The file of a job's per-example numbers: an evaluate job's metrics, or an explain job's times and residuals."""
ALTERNATIVE_VALUES = "values-{}.parquet"
"""The file of an evaluate job's metric values with one evaluation setting changed, as a test of robustness.

`{}` is the index of that change in the job's `alternatives`.
"""
_PICTURES_KEPT = 6
"""How many examples of a file keep their input picture, for the report to show."""
_SCORES_PER_ROW_GROUP = 2**20
_STORED_UNCHANGED = ("method", "signed", "words", "target", "output", "rest", "residual")
"""The attributes of an `Explanation` that are stored without conversion, each in a column of the same name."""
Explained = list[tuple[str, Explanation]]
"""One example's explanations as (variant, explanation). A variant, such as `main`, is a set of method options."""
ATTRIBUTION_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("example_id", "variant", "method", "target_label", "details", "response"), pa.string()),
        **dict.fromkeys(("target", "predicted"), pa.int32()),
        **dict.fromkeys(("output", "rest", "residual"), pa.float64()),
        "signed": pa.bool_(),
        "words": pa.list_(pa.string()),
        "fields": pa.list_(pa.string()),
        "spans": pa.list_(pa.list_(pa.int32())),
        "shape": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float64()),
        "picture": pa.binary(),
    }
)
VALUE_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("method", "variant", "example_id", "label", "predicted", "metric"), pa.string()),
        "value": pa.float64(),
    }
)


def further_targets(record: Record, explained: int) -> list[int]:
    """The classes besides `explained` that a data set wants explained for this example, as FunnyBirds does."""
    return sorted(set(record.extra.get("targets", ())) - {explained})


class AttributionWriter:
    """Writes explanations to a Parquet file example by example, since a job's heat maps would fill the memory."""

    def __init__(self, path: Path, examples_before: int = 0, *, keeps_every_picture: bool = False) -> None:
        """`examples_before` counts the job's examples that earlier files hold, if this file is a later chunk's.

        The first examples keep their pictures exactly. With `keeps_every_picture`, the others keep theirs as JPEG.
        """
        self._later_format = "JPEG" if keeps_every_picture else None
        # Scores seldom repeat, but their leading bytes do, and a float32's last ones are zero.
        self._writer = pq.ParquetWriter(
            path,
            ATTRIBUTION_SCHEMA,
            compression="zstd",
            use_dictionary=False,
            column_encoding={"scores.list.element": "BYTE_STREAM_SPLIT"},
        )
        self._rows: list[dict[str, Any]] = []
        self._examples_added = examples_before
        self._scores_waiting = 0

    def add(self, example_id: str, predicted: int, explained: Explained) -> None:
        """Add all the explanations of one example, whose predicted class is `predicted`."""
        picture_format = "PNG" if self._examples_added < _PICTURES_KEPT else self._later_format
        self._add_rows(
            [
                _attribution_row(example_id, variant, predicted, explanation, picture_format)
                for variant, explanation in explained
            ]
        )

    def add_file(self, path: Path) -> None:
        """Add all the explanations in a file that another `AttributionWriter` has written."""
        for _, rows in groupby(_read_rows(path), key=lambda row: row["example_id"]):
            self._add_rows([row | {"scores": row["scores"].ravel()} for row in rows])

    def _add_rows(self, rows: list[dict[str, Any]]) -> None:
        self._rows += rows
        self._examples_added += 1
        self._scores_waiting += sum(row["scores"].size for row in rows)
        if self._scores_waiting > _SCORES_PER_ROW_GROUP:
            self._flush()

    def _flush(self) -> None:
        self._writer.write_table(pa.Table.from_pylist(self._rows, ATTRIBUTION_SCHEMA))
        self._rows = []
        self._scores_waiting = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._writer:
            self._flush()


def _attribution_row(
    example_id: str, variant: str, predicted: int, explanation: Explanation, picture_format: str | None
) -> dict[str, Any]:
    # A pixel map's parts would triple the file, so only their sums are kept.
    details = {key: value.sum() if np.ndim(value) > 1 else value for key, value in explanation.details.items()}
    picture = io.BytesIO()
    if picture_format and explanation.picture is not None:
        from PIL import Image

        Image.fromarray(explanation.picture).save(picture, picture_format)
    return {
        **{name: getattr(explanation, name) for name in _STORED_UNCHANGED},
        "example_id": example_id,
        "variant": variant,
        "predicted": predicted,
        "spans": explanation.spans,
        "fields": explanation.fields,
        "response": explanation.response,
        "target_label": explanation.target_label,
        "details": json.dumps(plain(details)),
        "shape": explanation.scores.shape,
        "scores": as_judged(explanation.scores).ravel(),
        "picture": picture.getvalue() or None,
    }


def read_attributions(
    folder: Path, name: str = ATTRIBUTIONS
) -> Iterator[tuple[str, list[tuple[str, int, Explanation]]]]:
    """Read a job's explanations, one example at a time.

    Yields (example id, [(variant, predicted class, explanation), ...]). A variant names a set of the method's options,
    such as `main`. Within a variant, the explanation of the predicted class comes first.
    """
    for example_id, rows in groupby(_read_rows(folder / name), key=lambda row: row["example_id"]):
        yield example_id, [(row["variant"], row["predicted"], _explanation_from_row(row)) for row in rows]


def count_explained(folder: Path) -> int:
    """The number of examples that an explain job has explained."""
    return len(pq.ParquetFile(folder / ATTRIBUTIONS).read(["example_id"])["example_id"].unique())


def read_scores(folder: Path, variants: list[str]) -> Iterator[tuple[str, str, int, np.ndarray]]:
    """Yield (example id, variant, target, scores) for a job's explanations whose variant (set of options) is listed.

    If several classes were explained, only the first is read. An example on which the method failed is left out. No
    other column is decoded, which makes this quick.
    """
    key_columns = ("example_id", "variant", "target")
    previous = None
    for batch in pq.ParquetFile(folder / ATTRIBUTIONS).iter_batches(256, columns=[*key_columns, "shape", "scores"]):
        scores, score_offsets = batch["scores"].values.to_numpy(), batch["scores"].offsets.to_numpy()
        shapes, shape_offsets = batch["shape"].values.to_numpy(), batch["shape"].offsets.to_numpy()
        columns = (batch[name].to_numpy(zero_copy_only=False).tolist() for name in key_columns)
        for row, (example_id, variant, target) in enumerate(zip(*columns, strict=True)):
            if variant in variants and (example_id, variant) != previous:
                previous = example_id, variant
                shape = shapes[shape_offsets[row] : shape_offsets[row + 1]]
                flat_scores = scores[score_offsets[row] : score_offsets[row + 1]]
                if not has_failed(flat_scores):
                    yield example_id, variant, target, flat_scores.reshape(shape).copy()


def _read_rows(path: Path) -> Iterator[dict[str, Any]]:
    for batch in pq.ParquetFile(path).iter_batches(32):
        scores = batch.column("scores")
        for index, row in enumerate(batch.drop_columns("scores").to_pylist()):
            yield row | {"scores": scores[index].values.to_numpy().reshape(row["shape"]).copy()}


def _explanation_from_row(row: dict[str, Any]) -> Explanation:
    picture = None
    if row["picture"]:
        from PIL import Image

        picture = np.asarray(Image.open(io.BytesIO(row["picture"])))
    return Explanation(
        **{name: row[name] for name in _STORED_UNCHANGED},
        scores=row["scores"],
        spans=None if row["spans"] is None else [tuple(span) for span in row["spans"]],
        details=json.loads(row["details"]),
        fields=row.get("fields"),
        response=row.get("response"),
        target_label=row["target_label"],
        picture=picture,
    )


def read_rationales(folder: Path) -> dict[str, Rationale]:
    """Each example's rationale (the words that should matter) by the example's id, from a `rationales` job's folder."""
    stored = read_json(folder / "reference.json")["rationales"]
    return {example_id: Rationale(**fields) for example_id, fields in stored.items()}


def write_values(folder: Path, rows: Iterable[ValueRow], name: str = VALUES) -> None:
    """Write rows from `value_rows` to the Parquet file `name` in a job's folder."""
    pq.write_table(pa.Table.from_pylist(list(rows), VALUE_SCHEMA), folder / name)


def read_values(path: Path) -> list[ValueRow]:
    """The rows in a file from `write_values`."""
    return list(pq.ParquetFile(path).read().to_pylist())


def metric_names(path: Path) -> list[str]:
    """The names of the metrics in a file from `write_values`."""
    return list(pq.ParquetFile(path).read(["metric"])["metric"].unique().to_pylist())


def join_chunks(chunks: Sequence[Path], folder: Path) -> None:
    """Join the Parquet files of a job's chunks into files of the same names in `folder`.

    The bytes do not depend on where the chunks ended, so later jobs see no change after an interruption.
    """
    for name in sorted(file.name for file in chunks[-1].glob("*.parquet")):
        if len(chunks) == 1:
            (chunks[0] / name).rename(folder / name)
        elif name == ATTRIBUTIONS:
            with AttributionWriter(folder / name) as writer:
                for chunk in chunks:
                    writer.add_file(chunk / name)
        else:
            tables = [pq.ParquetFile(chunk / name).read() for chunk in chunks]
            pq.write_table(pa.concat_tables(tables).combine_chunks(), folder / name)
