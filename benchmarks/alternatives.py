"""Times an evaluation with the standard alternatives against the same evaluation without them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import attriflow
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import text_keys
from attriflow.methods.examples import ImageExample, TextExample
from attriflow.metrics.cases import Case, Context, Values
from attriflow.metrics.judging import judge
from attriflow.metrics.registry import METRICS
from attriflow.study.config.choices import alternatives_of
from attriflow.study.config.study import Study
from benchmarks.inputs import pictures, sentences, smollm2
from benchmarks.timing import Pair

_SHARED = ("omenn", "omenn_layers", "attnlrp", "gradient_x_input", "random")
_TEXT_METHODS = (*_SHARED, "occlusion", "dmdintel", "pca", "word_length")
_IMAGE_METHODS = (*_SHARED, "omenn_smoothed", "reslrp", "gradcam", "fullgrad")


def pairs() -> Iterator[Pair]:
    """Yield one comparison on texts and one on photos."""
    yield _text_pair(8)
    yield _photo_pair(2)


def _text_pair(count: int) -> Pair:
    clf = smollm2()
    records = sentences(count)
    texts = [record.text or "" for record in records]
    explained = {(name, "main"): attriflow.explain(clf, texts, method=name) for name in _TEXT_METHODS}
    cases = [
        Case(record, int(logits.argmax()), {key: rows[index] for key, rows in explained.items()})
        for index, (record, logits) in enumerate(zip(records, clf.logits(texts), strict=True))
    ]
    for case in cases:
        case.example = TextExample(clf, case.record.content, case.predicted)
    references = {"first": {record.id: Rationale(ranked=text_keys(record.content)[:3]) for record in records}}
    dataset = {"source": "vader_amazon", "references": {"first": {"kind": "lexicon"}}}
    return _pair(f"{count} texts, SmolLM2", dataset, cases, references)


def _photo_pair(count: int) -> Pair:
    clf = attriflow.load_image_classifier("timm/resnet18.a1_in1k", device="cpu")
    photos = pictures(count)
    explained = {(name, "main"): attriflow.explain(clf, photos, method=name) for name in _IMAGE_METHODS}
    cases = []
    for index, photo in enumerate(photos):
        target = explained["omenn", "main"][index].target
        example = ImageExample(clf, clf.pixels(photo, ""), target)
        cases.append(
            Case(Record(str(index), target), target, {key: rows[index] for key, rows in explained.items()}, {}, example)
        )
    return _pair(f"{count} photos, ResNet-18", {"source": "skimage"}, cases, {})


def _pair(
    inputs_title: str, dataset: dict[str, object], cases: list[Case], references: dict[str, dict[str, Rationale]]
) -> Pair:
    """Build the comparison on these cases. It runs a study's default metrics, with their default options."""
    clf = cases[0].example.clf

    def evaluation_with(alternatives: str | None) -> Callable[[], list[Values]]:
        config = {
            "datasets": {"d": dataset},
            "models": {"m": {"id": "m"}},
            "evaluation": {"alternatives": alternatives},
        }
        study = Study.model_validate(config)

        def evaluate() -> list[Values]:
            context = Context(clf, study.evaluation, 0, references)
            main_values = []
            with clf.ready():
                for choice in study.metrics_for("d"):
                    family = METRICS.get(choice.metric)
                    uncached_cases = [replace(case, answers={}) for case in cases]
                    options = family.resolve_options({}, "")
                    other_settings = alternatives_of(study, "d", choice)
                    results = judge(family, family.name, options, other_settings, uncached_cases, context)
                    main_values += [values for number, _, _, values in results if number == 0]
            return main_values

        return evaluate

    def agree(ours: list[Values], theirs: list[Values]) -> str:
        assert ours and ours == theirs
        return "equal main values"

    work = f"The standard alternatives, {len(cases[0].explanations)} methods, {inputs_title}"
    return Pair(work, "the same evaluation without", evaluation_with("standard"), evaluation_with(None), agree, 3)
