"""The linguistic benchmark's rows, and the mean that is set beside its authors' table."""

import numpy as np
import pandas as pd
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from attriflow.analysis import linguistic as published
from attriflow.analysis.papers import Subjects
from attriflow.analysis.published import COLUMNS
from attriflow.analysis.tables import METRIC_COLUMNS, split_tables
from attriflow.data.config import Dataset
from attriflow.data.sources import linguistic
from attriflow.declarations.metric import Metric

PIECES = "The Ġthe Ġcat Ġdog s Ġof Ġsaw Ġis Ġare Ġ".split()
METRIC = "evidence_rank/grammar"


def read(folder, rows, name="anaphor"):
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["?", *PIECES]], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    columns = ["one_prefix_prefix", "one_prefix_word_good", "one_prefix_word_bad", "target", "target_phrase"]
    pd.DataFrame(rows, columns=columns[: len(rows[0])]).to_csv(file := folder / f"{name}.csv")
    corpus = linguistic.read(file, Dataset(source="blimp"), tokenizer)
    return {one.id: [tuple(span) for span in one.extra["marked_spans"]] for one in corpus.records}, corpus.left_out


def test_each_token_of_the_evidence_counts_where_it_first_occurs(tmp_path):
    rows = [("The cats of the dogs", "are", "is", "dogs"), ("The cat saw the cat", "is", "are", "The cat")]
    assert read(tmp_path, rows)[0] == {"anaphor/0": [(7, 8), (15, 19)], "anaphor/1": [(0, 3), (3, 7)]}


def test_the_phrase_is_the_evidence_except_among_distractors(tmp_path):
    rows = [("The cat of the dog", "is", "are", "cat", "The cat")]
    assert list(read(tmp_path, rows)[0].values()) == [[(0, 3), (3, 7)]]
    assert list(read(tmp_path, rows, "distractor_agreement_relational_noun")[0].values()) == [[(3, 7)]]


def test_rows_without_a_contrast_or_evidence_are_counted_and_keep_the_others_numbers(tmp_path):
    rows = [("The cat saw the", *row) for row in [("dog", "dogs", "cat"), ("is", "are", ""), ("is", "are", "dog")]]
    spans, left_out = read(tmp_path, [*rows, ("The cat", "is", "are", "cat")])
    assert list(spans) == ["anaphor/3"] and sorted(left_out.values()) == [1, 2]


SIZES = (8213 - 8 * 20, *[20] * 8)


def beside(sizes=SIZES, model="openai-community/gpt2", rank_by="value", as_benchmarked=("d",)):
    """Set n has the values n / 10, give or take 0.05."""
    rows = [
        ("d", "m", 0, method, "main", f"set{number}/{row}", "right", "right", METRIC, number / 10 + (-1) ** row / 20)
        for number, size in enumerate(sizes, 1)
        for row in range(size)
        for method in ("random", "omenn")
    ]
    declared = {METRIC: Metric(name=METRIC, label="", direction="higher", description="")}
    (table,) = split_tables(pd.DataFrame(rows, columns=METRIC_COLUMNS), declared)
    table.choices = {"rank_by": rank_by}
    subjects = Subjects({"m": model}, {"d": "blimp"}, {"random": "random", "omenn": "omenn"})
    subjects.as_benchmarked = list(as_benchmarked)
    return pd.DataFrame(published.beside_ours([table], subjects), columns=COLUMNS).set_index("method")


def test_each_set_counts_alike_beside_the_published_figure():
    sizes, rows = np.array(SIZES), beside()
    assert rows.loc["random", ["published", "ours"]].tolist() == pytest.approx([0.512, 0.5], abs=1e-5)
    error = np.sqrt((0.05**2 / sizes).sum()) / 9
    assert rows.loc["omenn", "ci_high"] - 0.5 == pytest.approx(1.96 * error, rel=0.02)
    assert pd.isna(rows.loc["omenn", "published"]) and pd.isna(rows.loc["ALTI-Logit", "ours"])


@pytest.mark.parametrize(
    "change",
    [{"model": "distilbert/distilgpt2"}, {"rank_by": "magnitude"}, {"as_benchmarked": ()}, {"sizes": [20] * 9}],
)
def test_another_model_protocol_or_a_sample_is_not_set_beside_it(change):
    assert beside(**change).empty
