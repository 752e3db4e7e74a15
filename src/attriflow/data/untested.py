"""Drawing validation examples from the rows that the test split has left over.

A study that trains no model holds no rows back from testing. Cutting off a share for tuning would change its test
examples, so they are drawn first, and the validation examples come from the rest.
"""

from dataclasses import replace
from itertools import islice

from attriflow.data.config import Dataset
from attriflow.data.copies import input_key, without_punctuation
from attriflow.data.records import Corpus, Record
from attriflow.data.splits import draw_split
from attriflow.errors import AttriflowError
from attriflow.registry import Options
from attriflow.seeding import derive_seed

_MOST_PICTURES = 5000
"""How many pictures the split is drawn from, unless it needs more. Each is decoded, to compare it with the tested."""


def draw_untested(corpus: Corpus, settings: Dataset, tested: list[Record]) -> tuple[list[Record], Options]:
    """Draw the validation split, with its statistics, from rows that share no input or group with the `tested` ones.

    The data's own validation rows are used if it has any. Rows that it marks as test data are never used.
    """
    tested_ids = {name for record in tested for name in (record.id, *record.extra.get("copies", ()))}
    tested_rows = [record for record in corpus.records if record.id in tested_ids]  # A stored split has no groups.
    groups = {record.group for record in tested_rows if record.group}
    inputs = {without_punctuation(input_key(record, settings)) for record in tested_rows}
    rows = [record for record in corpus.records if record.split == "validation"]
    rows = rows or [record for record in corpus.records if record.split != "test"]
    rows.sort(key=lambda record: derive_seed(settings.split_seed, "order", record.id))
    untested = (
        replace(record, split="validation")
        for record in rows
        if record.id not in tested_ids
        and record.group not in groups
        and without_punctuation(input_key(record, settings)) not in inputs
    )
    is_capped = settings.inputs == "image" and settings.validation
    pool = list(islice(untested, max(settings.validation or 0, _MOST_PICTURES) if is_capped else None))
    if not pool:
        lower_test = "" if all(record.split for record in corpus.records) else ", or lower 'test'"
        raise AttriflowError(
            f"Every row of {settings.path or settings.id or settings.source} is test data, or shares its input or "
            f"group with a test example. Mark some rows as 'validation' in a column 'split'{lower_test}."
        )
    return draw_split(replace(corpus, records=pool), settings, "validation", splits_used=["validation"])
