"""The public function `evaluate`, which checks a user's arguments, has the methods measured, and adds statistics."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from os import PathLike

from attriflow.analysis.measured import StudyDesign
from attriflow.analysis.papers import Subjects
from attriflow.analysis.slicing import Slicing
from attriflow.analysis.statistics import Statistics
from attriflow.data.text.units import Unit
from attriflow.data.text.words import Span
from attriflow.declarations.task import CLASSIFY, CLASSIFY_IMAGE
from attriflow.errors import AttriflowError, require_type, suggest
from attriflow.evaluation.entries import Given, chosen_methods, chosen_metrics
from attriflow.evaluation.inputs import find_clusters, make_records, read_references, read_slices, require_one_order
from attriflow.evaluation.measuring import DATASET, MODEL, Measuring
from attriflow.evaluation.result import EvaluationResult
from attriflow.methods.examples import Model
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.choices import require_main_metric
from attriflow.metrics.registry import Evaluation
from attriflow.models.inputs.response import MAX_NEW_TOKENS
from attriflow.settings import validate
from attriflow.tasks.arguments import checked_requests, checked_units, require_model
from attriflow.views import progress


def evaluate(
    model: Model,
    inputs: Sequence[object],
    *,
    methods: Sequence[Given] | None = None,
    explanations: Mapping[str, object] | None = None,
    metrics: Sequence[Given] | None = None,
    true_labels: Iterable[object] | None = None,
    references: Mapping[str, Iterable[object]] | Iterable[object] | None = None,
    ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    slices: Sequence[str | Mapping[str, Iterable[object]]] = (),
    ours: str | None = None,
    response: str | Sequence[str | None] | None = None,
    span: Span | Sequence[Span | None] | None = None,
    foil: str | Sequence[str | None] | None = None,
    unit: Unit = "word",
    fields: Sequence[str] | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    seed: int = 0,
    **evaluation: object,
) -> EvaluationResult:
    """Judge attribution methods on a model and its inputs, with the controls, intervals and verdicts of a study.

    Each method explains the predicted class, or the response. Nothing is written to disk.

    Args:
        model: A model from `load_model` or one of the other loaders.
        inputs: A list of inputs, as for `explain`. A verdict needs at least ten.
        methods: The methods to run. Each is a name, a function `(clf, example, *, rng)`, or a mapping such as
            `{"method": "lime", "name": "lime_100", "options": {"budget": 100}}`. The controls, such as random scores,
            are always added. Without `explanations`, the default is a study's.
        explanations: Scores that were made elsewhere, under a name for each method. Each has an entry for each input:
            an `Explanation`, an array, or a record with `scores` and `words`, `tokens` or `spans`. It may also be the
            result of a SHAP explainer.
        metrics: The metric families, in the same forms as `methods`. By default, those that a study would run.
        true_labels: Each input's true class, by name or index. For a model that responds, its right answer or answers.
            Without them, every prediction counts as right.
        references: Rationales that scores are compared with, by name. Each has an entry for each input: ranked words,
            word positions, character spans, a number for each word, or None.
        ids: Each input's id in the results, which also seeds the metrics' random draws. By default 1, 2, 3 and so on.
        groups: Each input's group, such as its author. The intervals count a group as one observation.
        slices: Ways to divide the inputs, for `result.table("slices")`: `"length"`, `"correct"`, `"class"`, or a
            mapping such as `{"topic": topics}` with a value for each input.
        ours: The name of the method to test against each of the others, in `result.table("ours")`.
        response: As for `explain`.
        span: As for `explain`.
        foil: As for `explain`.
        unit: As for `explain`.
        fields: As for `explain`.
        max_new_tokens: As for `explain`.
        seed: Seeds the random draws of the methods and the metrics.
        **evaluation: The settings of a config's `evaluation`, such as `rank_by="magnitude"`.

    Returns:
        The result. Its `summary`, `verdicts` and `metrics` are data frames, and a notebook displays it.

    Example:
        >>> result = attriflow.evaluate(clf, texts, methods=["omenn", "occlusion"], true_labels=labels)
        >>> result.verdicts.query("metric == 'comprehensiveness'")[["method", "lead", "ci_low", "ci_high", "verdict"]]
    """
    require_model(model, "evaluate")
    require_type("seed", seed, Integral, "a whole number")
    settings = _checked_settings(evaluation, true_labels is not None)
    scored, kind = checked_units(unit, fields), model.kind
    for_each_input: dict[str, object] = {
        "true_labels": true_labels,
        "ids": ids,
        "groups": groups,
        "references": references,
    }
    for_each_input |= {"slices": slices, "explanations": explanations, "response": response, "span": span, "foil": foil}
    require_one_order(inputs, for_each_input)
    records = make_records(model, inputs, ids, true_labels, groups)
    requests = checked_requests(model, len(records), None, response, span, foil, max_new_tokens)
    rationales = read_references(references, records, scored)
    slicings = read_slices(slices, model, records, true_labels is not None)
    has_structure = kind not in (CLASSIFY, CLASSIFY_IMAGE) or any(
        record.parts.roles or len(record.parts.names) > 1 for record in records
    )
    ids_in_order = [record.id for record in records]
    given_scores = explanations.values() if isinstance(explanations, Mapping) else ()
    if ids is None and any(isinstance(scores, str | PathLike) for scores in given_scores):
        raise AttriflowError("Scores at a path are found by their ids. Give 'ids', with the id of each input.")
    method_choices = chosen_methods(methods, explanations, kind, ids_in_order, has_structure, settings)
    metric_choices = chosen_metrics(metrics, kind, bool(rationales))
    contenders = [method.name for method in method_choices if method.name not in CONTROLS]
    if ours is not None and ours not in contenders:
        raise AttriflowError(f"'ours' is '{ours}', which is not among the methods. {suggest(ours, contenders)}")
    families = [(metric.entry, metric.name, settings.k, list(rationales)) for metric in metric_choices]
    require_main_metric("lead", settings.lead, families)

    measuring = Measuring(model, scored, settings, int(seed), rationales, has_true_labels=true_labels is not None)
    with progress.shown():
        measuring.predict(records, requests)
        for method in method_choices:
            measuring.explain(method)
        if measuring.skipped.keys() >= set(contenders):
            raise AttriflowError(f"No method can explain this model. {measuring.skipped[contenders[0]]}")
        for metric in metric_choices:
            measuring.score(metric)
    clusters = find_clusters(model, measuring.records, scored)
    measurements = measuring.measurements(clusters)
    design = _design(measuring, clusters, slicings, ours)
    return EvaluationResult(measuring, measurements, Statistics(design, [measurements]))


def _checked_settings(evaluation: Mapping[str, object], has_true_labels: bool) -> Evaluation:
    if unknown := [name for name in evaluation if name not in Evaluation.model_fields]:
        nearest = suggest(unknown[0], [*(evaluate.__kwdefaults__ or ()), *Evaluation.model_fields])
        raise AttriflowError(f"evaluate has no argument '{unknown[0]}'. {nearest}")
    single = {name: [evaluation[name]] for name in ("k", "fractions") if isinstance(evaluation.get(name), int | float)}
    settings = validate(Evaluation, {**evaluation, **single}, "evaluate")
    for name in ("faithfulness_on", "agreement_on"):
        if evaluation.get(name) == "correct" and not has_true_labels:
            raise AttriflowError(f"'{name}' is 'correct', which needs the 'true_labels'. Give them, or write 'all'.")
    return settings


def _design(measuring: Measuring, clusters: dict[str, int], slicings: list[Slicing], ours: str | None) -> StudyDesign:
    """What the statistics need to know: that this is a study of one model, one seed and no sweeps."""
    methods = {name: method.entry for name, method in measuring.methods.items()}
    return StudyDesign(
        # The names stand for no paper's model, data or method, so no published claim is judged.
        subjects=Subjects(model_ids={MODEL: ""}, sources={DATASET: ""}, methods=dict.fromkeys(methods, "")),
        synthetic={},
        is_rehearsal=False,
        illustrations=[],
        without_classes=[] if measuring.model.kind.has_classes else [DATASET],
        labels={},
        swept_models={},
        swept_methods={},
        repeats={},
        remedies={name: method.if_not_converged for name, method in methods.items() if method.if_not_converged},
        ours=ours,
        clusters={DATASET: clusters},
        slices={DATASET: slicings},
    )
