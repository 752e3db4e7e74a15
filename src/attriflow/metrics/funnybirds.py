"""The FunnyBirds protocols (Hesse et al. 2023).

FunnyBirds' threshold is chosen for each model and method on the test pictures, as its protocol says. The combined
scores' per-image values are linearised, so that their mean is the official combination. Their intervals take the
threshold as fixed. As published, `csdc`, `preservation` and `deletion` reward marking everything, which only
`distractibility` offsets.

We differ from the official code in three places, and `official_quirks` gives its numbers:

- We score the last class on CSDC like the others. The official code gives it 0.
- We skip target sensitivity where no two rivals share disjoint parts. The official code takes overlapping rivals.
- A blank map, which is constant or has no positive entry, has no value here. The official code scores it like any
  other, and skips a picture only in single deletion, if all five parts have the same importance.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from attriflow.data.readers.images import load_picture
from attriflow.data.sources.birds import PART_COLOURS, PARTS, Classes, Sample
from attriflow.data.sources.funnybirds import find_root, read_classes, without_alpha
from attriflow.metrics.cases import Case, Context, Key, Results, is_uninformative, spearman

THRESHOLDS = np.linspace(0.01, 0.5, 80)
_NEGLIGIBLE = 0.05
_BY_THRESHOLD = ("csdc", "preservation", "deletion", "distractibility")


class Bird:
    """One test picture: its regions, and the model's logits under each intervention, each computed once."""

    def __init__(self, clf: Any, sample: Sample, objects: int, intact: np.ndarray) -> None:
        self.clf, self.sample, self.label, self.intact = clf, sample, sample.label, intact
        self._kept: dict[frozenset[str], np.ndarray] = {}
        colours = PART_COLOURS | {str(index): [(204, 204, 204 + index)] for index in range(objects)}
        part_map = np.asarray(load_picture(without_alpha(sample.part_map), str(sample.part_map)))
        self.regions = list(colours)
        # Left and right are dilated apart and added, so that their overlap counts twice.
        masks = [
            sum(maximum_filter((part_map == c).all(-1), 5).astype(np.float32) for c in own) for own in colours.values()
        ]
        self.masks = np.reshape(masks, (len(masks), -1))
        removed = [self.without([part]) for part in PARTS] + [
            self._ask(sample.without_object(i)) for i in range(objects)
        ]
        self.effects = intact[self.label] - np.array(removed)[:, self.label]
        self.relevant = (self.effects > 0) & (self.effects >= _NEGLIGIBLE * abs(intact[self.label]))

    def _ask(self, path: Any) -> np.ndarray:
        return self.clf.query([self.clf.pixels(without_alpha(path), str(path))])[0]

    def keeping(self, parts: Collection[str]) -> np.ndarray:
        if frozenset(parts) not in self._kept:
            self._kept[frozenset(parts)] = self._ask(self.sample.keeping(parts))
        return self._kept[frozenset(parts)]

    def without(self, parts: Collection[str]) -> np.ndarray:
        return self.keeping(set(PARTS) - set(parts))

    def importance(self, scores: np.ndarray) -> np.ndarray:
        return self.masks @ scores.ravel()

    def important(self, scores: np.ndarray) -> np.ndarray:
        """(thresholds, regions)."""
        return self.importance(scores) > THRESHOLDS[:, None] * scores.sum()


def _parts(important: np.ndarray) -> set[str]:
    return {part for part, chosen in zip(PARTS, important, strict=False) if chosen}


def _protocols(
    bird: Bird, maps: dict[int, np.ndarray], predicted: int, classes: Classes, quirks: bool
) -> dict[str, Any]:
    """NaN is undefined. The first four hold a value for each threshold."""
    label, undefined = bird.label, np.full(len(THRESHOLDS), np.nan)
    found: dict[str, Any] = dict.fromkeys(_BY_THRESHOLD, undefined) | {"single_deletion": np.nan}
    if quirks or not is_uninformative(maps[predicted]):
        chosen = [_parts(row) for row in bird.important(maps[predicted])]
        found["preservation"] = np.array([bird.keeping(parts).argmax() == predicted for parts in chosen], float)
        found["deletion"] = np.array([bird.without(parts).argmax() != predicted for parts in chosen], float)
    if quirks or not is_uninformative(maps[label]):
        important = bird.important(maps[label])
        if predicted == label:
            sets = [] if quirks and label == len(classes.variants) - 1 else classes.sufficient_sets(label)
            found["csdc"] = np.array([max((len(s & _parts(r)) / len(s) for s in sets), default=0) for r in important])
        if not bird.relevant.all():
            found["distractibility"] = 1 - important[:, ~bird.relevant].mean(axis=1)
        correlation = spearman(bird.importance(maps[label])[: len(PARTS)], bird.effects[: len(PARTS)])
        found["single_deletion"] = np.nan if correlation is None else (1 + correlation) / 2
    return found | {"target_sensitivity": _target_sensitivity(bird, maps, classes, quirks)}


def _target_sensitivity(bird: Bird, maps: dict[int, np.ndarray], classes: Classes, quirks: bool) -> float:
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
    """One number an image whose mean is the protocol's score, though the protocol skips some images.

    Sums of these give the combined scores exactly, and intervals by the delta method.
    """
    defined = ~np.isnan(values)
    count = defined.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        return mean + np.where(defined, values - mean, 0) * len(values) / count


def evaluate(cases: Iterable[Case], context: Context, *, official_quirks: bool) -> Results:
    assert context.source is not None
    root = find_root(context.source)
    classes, seen = read_classes(root), []
    found: dict[Key, list[dict[str, Any]]] = defaultdict(list)
    says_nothing: dict[Key, list[bool]] = defaultdict(list)
    relevant_objects: list[bool] = []
    for case in cases:
        sample = Sample(root, case.record.label, case.record.id.split("-")[1])
        bird = Bird(context.clf, sample, case.record.extra["objects"], context.clf.query([case.example.pixels])[0])
        relevant_objects += bird.relevant[len(PARTS) :].tolist()
        for key, by_target in case.by_target.items():
            maps = {target: explanation.scores for target, explanation in by_target.items()}
            found[key].append(_protocols(bird, maps, case.predicted, classes, official_quirks))
            is_blank = is_uninformative(maps[bird.label]) or is_uninformative(maps[case.predicted])
            says_nothing[key].append(is_blank and not official_quirks)
        seen.append(Case(replace(case.record, image=None), case.predicted, {}))
    context.notes["background_independence"] = 1 - np.mean(relevant_objects) if relevant_objects else None
    for key, rows in found.items():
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
            table[name] = np.where(says_nothing[key], np.nan, table[name])
        for index, case in enumerate(seen):
            yield case, key, {f"funnybirds/{name}": values[index] for name, values in table.items()}
