"""The FunnyBirds protocols (Hesse et al. 2023).

The threshold above which a part of the bird counts as important is chosen for each model and method on the test
pictures, as its protocol says. The combined scores (`completeness`, `mx`) get a value for each picture by linearising,
so that their mean is the official combination. Their intervals take the threshold as fixed. As published, `csdc`,
`preservation` and `deletion` reward marking everything, which only `distractibility` offsets.

We differ from the official code in three places, and `official_quirks` gives its numbers:

- We score the last class on CSDC like the others. The official code gives it 0.
- We skip target sensitivity where no two other classes share disjoint pairs of parts with the bird. The official code
  then takes two whose pairs overlap.
- A blank map, which is constant or has no positive entry, has no value here. The official code scores it like any
  other, and skips a picture only in single deletion, if all five parts have the same importance.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from attriflow.data.readers.images import load_picture
from attriflow.data.sources.funnybirds import (
    PART_COLOURS,
    PARTS,
    Classes,
    Sample,
    find_root,
    read_classes,
    without_alpha,
)
from attriflow.metrics.cases import Case, Context, Key, Results, is_uninformative, spearman

THRESHOLDS = np.linspace(0.01, 0.5, 80)
"""The thresholds to choose from. A bird's part or a background object is important if its scores sum to more than this
share of the whole heat map's sum."""
_NEGLIGIBLE = 0.05
"""A bird's part or a background object is irrelevant to the model if removing it lowers the true class's logit by less
than this share of the logit's absolute value."""
_BY_THRESHOLD = ("csdc", "preservation", "deletion", "distractibility")
"""The protocols whose values depend on the threshold. CSDC is the controlled synthetic data check."""


class Bird:
    """One FunnyBirds test picture: its regions, and the model's logits when some of them are removed.

    The regions are the bird's five parts, followed by the background objects.
    """

    def __init__(self, clf: Any, sample: Sample, n_objects: int, intact_logits: np.ndarray) -> None:
        self.clf = clf
        self.sample = sample
        self.label = sample.label
        self._logits_by_kept_parts: dict[frozenset[str], np.ndarray] = {}
        region_colours = PART_COLOURS | {str(index): [(204, 204, 204 + index)] for index in range(n_objects)}
        part_map = np.asarray(load_picture(without_alpha(sample.part_map), str(sample.part_map)))
        # Left and right are dilated apart and added, so that their overlap counts twice.
        masks = [
            sum(maximum_filter((part_map == colour).all(-1), 5).astype(np.float32) for colour in colours)
            for colours in region_colours.values()
        ]
        self.masks = np.reshape(masks, (len(masks), -1))
        """A mask for each bird part and background object, slightly dilated: (regions, pixels)."""
        logits_without = [self.without([part]) for part in PARTS]
        logits_without += [self._logits(sample.without_object(index)) for index in range(n_objects)]
        self.effects = intact_logits[self.label] - np.array(logits_without)[:, self.label]
        """For each bird part and background object, how far the true class's logit falls without it."""
        self.relevant = (self.effects > 0) & (self.effects >= _NEGLIGIBLE * abs(intact_logits[self.label]))

    def _logits(self, path: Path) -> np.ndarray:
        return self.clf.query([self.clf.pixels(without_alpha(path), str(path))])[0]

    def keeping(self, parts: Collection[str]) -> np.ndarray:
        """The model's logits for the picture in which the bird has only these parts. They are computed once."""
        kept = frozenset(parts)
        if kept not in self._logits_by_kept_parts:
            self._logits_by_kept_parts[kept] = self._logits(self.sample.keeping(parts))
        return self._logits_by_kept_parts[kept]

    def without(self, parts: Collection[str]) -> np.ndarray:
        """The model's logits for the picture in which the bird lacks these parts."""
        return self.keeping(set(PARTS) - set(parts))

    def importance(self, scores: np.ndarray) -> np.ndarray:
        """The sum of a heat map's scores within each bird part and background object."""
        return self.masks @ scores.ravel()

    def important(self, scores: np.ndarray) -> np.ndarray:
        """Whether each bird part and background object holds more than each threshold's share of the heat map's sum.

        The shape is (thresholds, regions).
        """
        return self.importance(scores) > THRESHOLDS[:, None] * scores.sum()


def _important_parts(is_important: np.ndarray) -> set[str]:
    """The names of the bird's parts among the important regions. Background objects are left out."""
    return {part for part, chosen in zip(PARTS, is_important, strict=False) if chosen}


def _protocols(
    bird: Bird, maps: dict[int, np.ndarray], predicted: int, classes: Classes, quirks: bool
) -> dict[str, Any]:
    """One method's value on each protocol, for one picture. `maps` holds the method's map for each class.

    An undefined value is NaN. The protocols in `_BY_THRESHOLD` have a value for each threshold.
    """
    label, undefined = bird.label, np.full(len(THRESHOLDS), np.nan)
    values: dict[str, Any] = dict.fromkeys(_BY_THRESHOLD, undefined) | {"single_deletion": np.nan}
    if quirks or not is_uninformative(maps[predicted]):
        parts_by_threshold = [_important_parts(row) for row in bird.important(maps[predicted])]
        values["preservation"] = np.array(
            [bird.keeping(parts).argmax() == predicted for parts in parts_by_threshold], float
        )
        values["deletion"] = np.array(
            [bird.without(parts).argmax() != predicted for parts in parts_by_threshold], float
        )
    if quirks or not is_uninformative(maps[label]):
        important = bird.important(maps[label])
        if predicted == label:
            sufficient_sets = [] if quirks and label == len(classes.variants) - 1 else classes.sufficient_sets(label)
            values["csdc"] = np.array([_best_overlap(_important_parts(row), sufficient_sets) for row in important])
        if not bird.relevant.all():
            values["distractibility"] = 1 - important[:, ~bird.relevant].mean(axis=1)
        correlation = spearman(bird.importance(maps[label])[: len(PARTS)], bird.effects[: len(PARTS)])
        values["single_deletion"] = np.nan if correlation is None else (1 + correlation) / 2
    return values | {"target_sensitivity": _target_sensitivity(bird, maps, classes, quirks)}


def _best_overlap(parts: set[str], sufficient_sets: Iterable[set[str]]) -> float:
    """The largest share that `parts` covers of any of `sufficient_sets`, each of which identifies the bird's class."""
    return max((len(sufficient & parts) / len(sufficient) for sufficient in sufficient_sets), default=0)


def _target_sensitivity(bird: Bird, maps: dict[int, np.ndarray], classes: Classes, quirks: bool) -> float:
    """FunnyBirds' target sensitivity: whether a heat map changes with the explained class as it should, from 0 to 1.

    Two other classes each share different parts with the bird. Each earns a half if its own map gives its shared parts
    more than the other class's map does. The value is NaN if there are no such classes, or if the model itself does not
    rely on the shared parts.
    """
    rivals, disjoint = classes.rivals(bird.label)
    if not rivals or not (disjoint or quirks):
        return np.nan
    shared = {rival: classes.shared(bird.label, rival) for rival in rivals}
    both_ways = (rivals, rivals[::-1])
    if not all(bird.without(shared[a])[a] < bird.without(shared[b])[a] for a, b in both_ways):
        return np.nan

    def importance(explained: int, parts: set[str]) -> float:
        return float(bird.importance(maps[explained])[[PARTS.index(part) for part in sorted(parts)]].sum())

    return float(np.mean([importance(a, shared[a]) > importance(b, shared[a]) for a, b in both_ways]))


def influence(values: np.ndarray) -> np.ndarray:
    """Give every picture a number, such that the mean over all pictures equals that of the `values` that are not NaN.

    A skipped picture (NaN) gets that mean, and the others' deviations from it are scaled up. Sums of these numbers give
    FunnyBirds' combined scores exactly, and their intervals by the delta method.
    """
    defined = ~np.isnan(values)
    count = defined.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        return mean + np.where(defined, values - mean, 0) * len(values) / count


def evaluate(cases: Iterable[Case], context: Context, *, official_quirks: bool) -> Results:
    """Yield each method's values on the FunnyBirds protocols. All pictures are read first, to choose a threshold."""
    assert context.source is not None
    root = find_root(context.source)
    classes = read_classes(root)
    judged_cases = []
    rows_by_method: dict[Key, list[dict[str, Any]]] = defaultdict(list)
    blank_maps: dict[Key, list[bool]] = defaultdict(list)
    relevant_objects: list[bool] = []
    for case in cases:
        sample = Sample(root, case.record.label, case.record.id.split("-")[1])
        bird = Bird(context.clf, sample, case.record.extra["objects"], context.clf.query([case.example.pixels])[0])
        relevant_objects += bird.relevant[len(PARTS) :].tolist()
        for key, by_target in case.by_target.items():
            maps = {target: explanation.scores for target, explanation in by_target.items()}
            rows_by_method[key].append(_protocols(bird, maps, case.predicted, classes, official_quirks))
            is_blank = is_uninformative(maps[bird.label]) or is_uninformative(maps[case.predicted])
            blank_maps[key].append(is_blank and not official_quirks)
        judged_cases.append(Case(replace(case.record, image=None), case.predicted, {}))
    context.notes["background_independence"] = 1 - np.mean(relevant_objects) if relevant_objects else None
    for key, rows in rows_by_method.items():
        table = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
        csdc, preservation, deletion, distractibility = (influence(table[name]) for name in _BY_THRESHOLD)
        completeness = ((csdc + preservation + deletion) / 3 + distractibility) / 2
        best = int(np.nan_to_num(completeness.mean(axis=0)).round(12).argmax())
        context.notes.setdefault("thresholds", {})["/".join(key)] = THRESHOLDS[best]
        table |= {name: table[name][:, best] for name in _BY_THRESHOLD} | {"completeness": completeness[:, best]}
        table["mx"] = (
            table["completeness"] + influence(table["single_deletion"]) + influence(table["target_sensitivity"])
        ) / 3
        # `influence` gives a skipped image the method's mean, which would reward a blank map on a hard image.
        for name in ("completeness", "mx"):
            table[name] = np.where(blank_maps[key], np.nan, table[name])
        for index, case in enumerate(judged_cases):
            yield case, key, {f"funnybirds/{name}": values[index] for name, values in table.items()}
