"""Reading each example's explanations under all seeds and repeats, to compare them with each other."""

from collections import defaultdict

import numpy as np
import pandas as pd

from attriflow.analysis.stability import EXAMPLE_COLUMNS, Draw, similarities
from attriflow.cache.finished import FinishedJob
from attriflow.seeding import repeat_names
from attriflow.stages import result_files
from attriflow.study.config.study import Study

_THINNING = 8
"""Of a pixel map only every so many rows and columns are compared, which ranks can afford."""
_TOP_SHARE_OF_PIXELS = 0.1


def similarities_of(explained: list[FinishedJob], study: Study) -> pd.DataFrame:
    """For the explain jobs of one model on one data set: a row for each method, kind of pair and example."""
    frames = []
    for choice in study.methods:
        own = [job for job in explained if job.provenance.method == choice.label]
        if choice.repeats == 1 and len({job.provenance.seed for job in own}) < 2:
            continue
        by_seed = _draws(own, ["main", *repeat_names(choice.repeats)], study.evaluation.rank_by == "magnitude")
        for between, groups in {"seeds": [[draws[0] for draws in by_seed]], "repeats": by_seed}.items():
            if by_seed and len(groups[0]) > 1:
                place = own[0].provenance.model_dump(include={"dataset", "model", "method"})
                k = _top(study, own[0].provenance.dataset, groups[0][0])
                frames.append(similarities(groups, k).assign(**place, between=between))
    return pd.concat(frames)[EXAMPLE_COLUMNS] if frames else pd.DataFrame(columns=EXAMPLE_COLUMNS)


def _draws(jobs: list[FinishedJob], variants: list[str], by_size: bool) -> list[list[Draw]]:
    """For each seed, the draw of each of these variants."""
    found: dict[int | None, dict[str, dict[str, tuple[int, np.ndarray]]]] = defaultdict(lambda: defaultdict(dict))
    for job in jobs:
        for name, variant, target, scores in result_files.read_scores(job.folder, variants):
            thinned = scores if scores.ndim == 1 else scores[::_THINNING, ::_THINNING].flatten()
            found[job.provenance.seed][variant][name] = target, np.abs(thinned) if by_size else thinned
    return [[draws[variant] for variant in variants] for draws in found.values()]


def _top(study: Study, name: str, draw: Draw) -> int:
    if (dataset := study.datasets[name]).inputs == "text":
        return min(dataset.k or study.evaluation.k)
    return max(1, round(_TOP_SHARE_OF_PIXELS * min(len(scores) for _, scores in draw.values())))
