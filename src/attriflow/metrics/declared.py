"""Each built-in metric's name, range, better direction and place in the report. docs/metrics.md has the formulas."""

from attriflow.declarations.metric import Direction, Metric, Role

_SHARE, _SIGNED, _POSITIVE = (0, 1), (-1, 1), (0, None)


def _metric(
    name: str,
    label: str,
    direction: Direction,
    value_range: tuple[float | None, float | None],
    role: Role,
    description: str,
    priority: int = 0,
    k_label: str = "",
) -> Metric:
    """Describe a built-in metric.

    Of a data set's metrics with the role "headline", the report ranks methods by the one with the highest `priority`,
    unless the config chooses another.
    """
    return Metric(
        name=name,
        label=label,
        direction=direction,
        range=value_range,
        role=role,
        lead=priority,
        description=description,
        k_label=k_label,
    )


# fmt: off
AGREEMENT = (
    _metric("matched_at_{k}/{reference}", "matches in the top {k}, {reference}", "higher", _POSITIVE, "minor",
            "How many of the top k words the reference has."),
    _metric("recall_at_{k}/{reference}", "recall at {k}, {reference}", "higher", _SHARE, "headline",
            "The share of the reference's words among the top k."),
    _metric("recall_cut_first_at_{k}/{reference}", "recall at {k} (cut first), {reference}", "higher", _SHARE,
            "minor", "Recall, where stop words take up places among the top k."),
    _metric("rbo/{reference}", "RBO, {reference}", "higher", _SHARE, "headline",
            "The rank-biased overlap of the method's ranking with the reference's."),
    _metric("rbo_at_{k}/{reference}", "RBO at {k}, {reference}", "higher", _SHARE, "minor",
            "Rank-biased overlap, cut at depth k."),
    _metric("auroc/{reference}", "AUROC, {reference}", "higher", _SHARE, "headline",
            "How well the scores separate the marked words from the others."),
    _metric("auprc/{reference}", "AUPRC, {reference}", "higher", _SHARE, "minor",
            "The average precision with which the scores find the marked words."),
    _metric("spearman/{reference}", "Spearman, {reference}", "higher", _SIGNED, "headline",
            "The rank correlation of the scores with the reference's weights."),
)
FAITHFULNESS = (
    _metric("comprehensiveness", "comprehensiveness", "higher", _SIGNED, "headline",
            "How far the predicted class's probability falls when the top words are removed.", priority=2),
    _metric("sufficiency", "sufficiency", "lower", _SIGNED, "headline",
            "How far the predicted class's probability falls when only the top words are kept.", priority=1),
    _metric("accuracy_drop_at_{k}", "accuracy drop at {k}", "higher", _SIGNED, "minor",
            "How far the accuracy falls when the top k words are removed."),
    _metric("confidence_drop_at_{k}", "confidence drop at {k}", "higher", _SIGNED, "minor",
            "How far the predicted class's probability falls when the top k words are removed."),
    _metric("emptied_at_{k}", "emptied at {k}", "neither", _SHARE, "property",
            "The share of texts that have no word left once the top k are removed."),
)
EVIDENCE = (
    _metric("evidence_first/{reference}", "evidence first, {reference}", "higher", _SHARE, "headline",
            "How often the best unit is a marked one."),
    _metric("evidence_rank/{reference}", "reciprocal rank, {reference}", "higher", _SHARE, "headline",
            "One over the rank of the first marked unit."),
)
TOP_K_DROP = (
    _metric("log_probability_drop_at_{k}", "top-{k} drop", "higher", (None, None), "headline",
            "How far the response's log-probability falls when the best k units are removed.", priority=2),
    _metric("output_drop_at_{k}", "top-{k} drop", "higher", (None, None), "headline",
            "How far the similarity falls when the best k units are removed.", priority=2),
)
DATAMODELING = (
    _metric("lds", "LDS", "higher", _SIGNED, "headline",
            "How the sum of the kept units' scores correlates with the explained output, over random subsets.",
            priority=1),
    _metric("lds_log_probability", "LDS, log-probability", "higher", _SIGNED, "headline",
            "The same correlation with the response's log-probability, which ContextCite is fitted to."),
)
REMOVAL_ERROR = (
    _metric("removal_error", "removal error", "lower", _POSITIVE, "headline",
            "The squared error in predicting what deleting random words does to the output. The random control "
            "predicts no change.", priority=1),
    _metric("removal_error_at_{k}", "mean squared error", "lower", _POSITIVE, "curve",
            "The removal error when k words are deleted.", k_label="words deleted"),
)
CURVES = (
    _metric("insertion_aopc", "insertion AOPC", "lower", _SHARE, "headline",
            "One minus the true label's probability, keeping only the best words."),
    _metric("deletion_aopc", "deletion AOPC", "higher", _SHARE, "headline",
            "One minus the true label's probability, keeping only the worst words."),
    _metric("insertion_at_{k}", "1 - probability", "lower", _SHARE, "curve",
            "The insertion curve, at k percent of the words.", k_label="% of words kept"),
    _metric("deletion_at_{k}", "1 - probability", "higher", _SHARE, "curve",
            "The deletion curve, at k percent of the words.", k_label="% of words kept"),
)
SRG = (
    _metric("srg", "SRG", "higher", (None, None), "headline",
            "The mean gap in the explained output between removing the worst units first and the best first.",
            priority=1),
)
NORMALISED = (
    _metric("normalised_comprehensiveness", "normalised comprehensiveness", "higher", _SHARE, "headline",
            "The fall in probability, removing the best words first: 0 for the worst order there is, 1 for the best."),
    _metric("normalised_sufficiency", "normalised sufficiency", "lower", _SHARE, "headline",
            "The same, removing the worst words first: 0 for the best order there is, 1 for the worst."),
)
RANDOMISATION = (
    _metric("randomisation", "signed randomisation", "neither", _SIGNED, "property",
            "The rank correlation of the scores with those for the same model with redrawn weights."),
    Metric(name="randomisation_size", label="randomisation", direction="neither", range=_SHARE, role="check", bound=0.5,
           description="The size of the scores' rank correlation with those for the model with redrawn weights."),
)
QUANTUS = (
    _metric("faithfulness_correlation", "correlation", "higher", _SIGNED, "headline",
            "Quantus: how summed scores correlate with the logit's fall on random changes.", priority=1),
)
PATCH_DELETION = (
    _metric("patch_deletion", "patch deletion", "higher", _SIGNED, "headline",
            "How far the predicted class's probability falls when the top patches are removed.", priority=2),
)
FUNNYBIRDS = (
    _metric("funnybirds/mx", "mX", "higher", _SHARE, "headline",
            "The mean of FunnyBirds' completeness, correctness and contrastivity.", priority=3),
    _metric("funnybirds/{kind}", "{kind}", "higher", _SHARE, "minor", "One of FunnyBirds' protocols."),
)
# fmt: on
