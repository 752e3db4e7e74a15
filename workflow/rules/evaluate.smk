SCORES = "<study>/runs/{dataset}/{model}/seed-{seed}/evaluate/{metric}/{group}/{shard}"


use rule _model_job as evaluate with:
    """Score one shard of a group of methods with one metric family."""
    input:
        weights=study.needs(SCORES, "weights"),
        trained=study.if_planned(TRAINED),
        predictions=PREDICTIONS,
        test="<study>/data/{dataset}/test",
        explanations=study.needs(SCORES, "explanations"),
        references=study.needs(SCORES, "references"),
        source=study.needs(SCORES, "source"),
    output:
        folder=update(directory(SCORES)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/evaluate/{metric}/{group}/{shard}.log",
    priority: study.priority(1)
    group:
        study.group(SCORES)


use rule _job as evaluate_without_model with:
    """Score one shard with a metric family that needs no model, such as agreement. It gets no GPU."""
    input:
        test="<study>/data/{dataset}/test",
        explanations=study.needs(SCORES, "explanations"),
        references=study.needs(SCORES, "references"),
        source=study.needs(SCORES, "source"),
    output:
        folder=update(directory(SCORES)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/evaluate/{metric}/{group}/{shard}.log",
    wildcard_constraints:
        **study.wildcard_constraints | {"metric": study.without_model("evaluate")},
    priority: study.priority(1)
    group:
        study.group(SCORES)
    resources:
        **study.cluster.resources(gpu=False),
        turn=1,


ruleorder: evaluate_without_model > evaluate


use rule _job as synthetic_experiment with:
    """Run one of SLALOM's experiments on generated data."""
    output:
        folder=update(directory("<study>/synthetic/{experiment}")),
    log:
        "<study>/logs/synthetic/{experiment}.log",
    threads: study.threads
