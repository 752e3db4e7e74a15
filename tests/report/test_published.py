"""Beside a paper's figures, the report says how many examples ours rest on."""

import pandas as pd
import pytest

from attriflow.cache.finished import FinishedJobs
from attriflow.report.content import Content
from attriflow.report.published import sample_sentence
from attriflow.study.config.study import Study


@pytest.mark.parametrize(
    ("dataset", "paper", "ending"),
    [
        ({"source": "fakeddit"}, "dmdintel", "172 examples. The paper's rest on 1,000."),
        ({"source": "fakeddit"}, "slalom", "172 examples."),
        ({"source": "yelp_hat"}, "slalom", "three of Yelp-HAT's seven files, without its longest reviews."),
        ({"source": "yelp_hat", "path": "/all/seven"}, "slalom", "172 examples."),
    ],
)
def test_our_number_of_examples_stands_beside_the_papers(dataset, paper, ending):
    study = Study(datasets={"d": dataset}, models={"m": {"id": "some/model"}}, methods=["occlusion"])
    summary = pd.DataFrame({"dataset": ["d", "d", "other"], "n_examples": [86, 172, 1000]})
    sentence = sample_sentence(Content(study, FinishedJobs([]), {"summary": summary}, {}, [], [], False), "d", paper)
    assert sentence.startswith("Our figures for d rest on 172 examples") and sentence.endswith(ending)
