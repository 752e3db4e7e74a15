"""The files in which explanations and their values pass from job to job."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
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

ATTRIBUTIONS, OUTLINES, VALUES = "attributions.parquet", "outlines.parquet", "values.parquet"
ALTERNATIVE_VALUES = "values-{}.parquet"
"""The values under each of an evaluate job's alternatives, by its position in the job's settings."""
_PICTURES_KEPT = 6
_SCORES_A_GROUP = 2**20
ValueRow = dict[str, str | float | None]
"""A row of `VALUE_SCHEMA`."""
Explained = list[tuple[str, Explanation]]
"""One example's explanations, each with its variant."""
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
    """A benchmark may also ask about other classes than the predicted one."""
    return sorted(set(record.extra.get("targets", ())) - {explained})


class AttributionWriter:
    """Writes explanations example by example, since a shard of pixel maps would fill the memory."""

    def __init__(self, path: Path) -> None:
        # Scores seldom repeat, but their leading bytes do, and a float32's last ones are zero.
        self._writer = pq.ParquetWriter(
            path,
            ATTRIBUTION_SCHEMA,
            compression="zstd",
            use_dictionary=False,
            column_encoding={"scores.list.element": "BYTE_STREAM_SPLIT"},
        )
        self._rows: list[dict[str, Any]] = []
        self._examples = self._scores = 0

    def add(self, example_id: str, predicted: int, explained: Explained) -> None:
        with_picture = self._examples < _PICTURES_KEPT
        self._rows += [_attribution_row(example_id, name, predicted, found, with_picture) for name, found in explained]
        self._examples += 1
        self._scores += sum(found.scores.size for _, found in explained)
        if self._scores > _SCORES_A_GROUP:
            self._flush()

    def _flush(self) -> None:
        self._writer.write_table(pa.Table.from_pylist(self._rows, ATTRIBUTION_SCHEMA))
        self._rows, self._scores = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._writer:
            self._flush()


def _attribution_row(
    example_id: str, variant: str, predicted: int, found: Explanation, with_picture: bool
) -> dict[str, Any]:
    # A pixel map's parts would triple the file, so only their sums are kept.
    details = {key: value.sum() if np.ndim(value) > 1 else value for key, value in found.details.items()}
    picture = io.BytesIO()
    if with_picture and found.picture is not None:
        from PIL import Image

        Image.fromarray(found.picture).save(picture, "PNG")
    return {
        **{
            name: getattr(found, name)
            for name in (
                "method",
                "signed",
                "words",
                "spans",
                "target",
                "output",
                "rest",
                "residual",
                "fields",
                "response",
            )
        },
        "example_id": example_id,
        "variant": variant,
        "predicted": predicted,
        "target_label": found.target_label,
        "details": json.dumps(plain(details)),
        "shape": found.scores.shape,
        "scores": _as_stored(found.scores).ravel(),
        "picture": picture.getvalue() or None,
    }


def _as_stored(scores: np.ndarray) -> np.ndarray:
    """A pixel map keeps float32's 24 bits at any scale, and so takes half the room. Its sum moves by about 1e-7."""
    if scores.ndim == 1:
        return scores
    fractions, exponents = np.frexp(scores)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def read_attributions(
    folder: Path, name: str = ATTRIBUTIONS
) -> Iterator[tuple[str, list[tuple[str, int, Explanation]]]]:
    """For each example in turn: its id, and the variant, predicted class and explanation of each row."""
    for example_id, rows in groupby(_rows(folder / name), key=lambda row: row["example_id"]):
        yield example_id, [(row["variant"], row["predicted"], _explanation(row)) for row in rows]


def read_scores(folder: Path, variants: list[str]) -> Iterator[tuple[str, str, int, np.ndarray]]:
    """The id, variant, target and scores of each example's own class, without decoding anything else."""
    last, keys = None, ("example_id", "variant", "target")
    for batch in pq.ParquetFile(folder / ATTRIBUTIONS).iter_batches(256, columns=[*keys, "shape", "scores"]):
        scores, ends = batch["scores"].values.to_numpy(), batch["scores"].offsets.to_numpy()
        sizes, size_ends = batch["shape"].values.to_numpy(), batch["shape"].offsets.to_numpy()
        columns = (batch[name].to_numpy(zero_copy_only=False).tolist() for name in keys)
        for at, (name, variant, target) in enumerate(zip(*columns, strict=True)):
            if variant in variants and (name, variant) != last:
                last, shape = (name, variant), sizes[size_ends[at] : size_ends[at + 1]]
                yield name, variant, target, scores[ends[at] : ends[at + 1]].reshape(shape).copy()


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    for batch in pq.ParquetFile(path).iter_batches(32):
        scores = batch.column("scores")
        for index, row in enumerate(batch.drop_columns("scores").to_pylist()):
            yield row | {"scores": scores[index].values.to_numpy().reshape(row["shape"]).copy()}


def _explanation(row: dict[str, Any]) -> Explanation:
    picture = None
    if row["picture"]:
        from PIL import Image

        picture = np.asarray(Image.open(io.BytesIO(row["picture"])))
    return Explanation(
        **{name: row[name] for name in ("method", "signed", "words", "scores", "target", "output", "rest", "residual")},
        spans=row["spans"] and [tuple(span) for span in row["spans"]],
        details=json.loads(row["details"]),
        fields=row.get("fields"),
        response=row.get("response"),
        target_label=row["target_label"],
        picture=picture,
    )


def read_rationales(folder: Path) -> dict[str, Rationale]:
    """A reference's rationale for each example."""
    stored = read_json(folder / "reference.json")["rationales"]
    return {example_id: Rationale(**fields) for example_id, fields in stored.items()}


def value_rows(
    key: tuple[str, str], example_id: str, label: str, predicted: str, values: Mapping[str, float | None]
) -> list[ValueRow]:
    """An undefined value is null, never zero or NaN."""
    shared: ValueRow = {
        "method": key[0],
        "variant": key[1],
        "example_id": example_id,
        "label": label,
        "predicted": predicted,
    }
    return [
        shared | {"metric": metric, "value": float(value) if value is not None and math.isfinite(value) else None}
        for metric, value in values.items()
    ]


def write_values(folder: Path, rows: Iterable[ValueRow], name: str = VALUES) -> None:
    pq.write_table(pa.Table.from_pylist(list(rows), VALUE_SCHEMA), folder / name)
