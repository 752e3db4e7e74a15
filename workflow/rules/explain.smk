PREDICTIONS = "<study>/runs/{dataset}/{model}/seed-{seed}/predict"
CALIBRATION = "<study>/runs/{dataset}/{model}/seed-{seed}/calibrate/{method}"
EXPLANATIONS = "<study>/runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}"


use rule _model_job as predict with:
    """Fix each test example's predicted class, for all methods and metrics."""
    input:
        weights=study.needs(PREDICTIONS, "weights"),
        trained=study.if_planned(TRAINED),
        test="<study>/data/{dataset}/test",
    output:
        folder=update(directory(PREDICTIONS)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/predict.log",
    priority: study.priority(2)
    group:
        study.group(PREDICTIONS)


use rule _model_job as calibrate with:
    """Choose a method's options on validation examples."""
    input:
        weights=study.needs(CALIBRATION, "weights"),
        trained=study.if_planned(TRAINED),
        validation="<study>/data/{dataset}/validation",
    output:
        folder=update(directory(CALIBRATION)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/calibrate/{method}.log",
    priority: study.priority(2)
    group:
        study.group(CALIBRATION)


use rule _model_job as explain with:
    """Explain one shard of the test examples with one method."""
    input:
        weights=study.needs(EXPLANATIONS, "weights"),
        trained=study.if_planned(TRAINED),
        test="<study>/data/{dataset}/test",
        predictions=PREDICTIONS,
        calibration=study.if_planned(CALIBRATION),
    output:
        folder=update(directory(EXPLANATIONS)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}.log",
    priority: study.priority(0)
    group:
        study.group(EXPLANATIONS)


use rule _job as explain_without_model with:
    """Explain one shard with a method that needs no model, such as a control. It gets no GPU."""
    input:
        predictions=PREDICTIONS,
    output:
        folder=update(directory(EXPLANATIONS)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}.log",
    wildcard_constraints:
        **study.wildcard_constraints | {"method": study.without_model("explain")},
    # Before the other methods, so that evaluating can follow them while their model is still loaded.
    priority: study.priority(1)
    group:
        study.group(EXPLANATIONS)
    resources:
        **study.cluster.resources(gpu=False),
        turn=1,


ruleorder: explain_without_model > explain
