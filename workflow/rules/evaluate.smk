SCORES = "<study>/runs/{dataset}/{model}/seed-{seed}/evaluate/{metric}/{group}/{shard}"


rule evaluate:
    """Score one shard of a group of methods with one family of metrics."""
    input:
        weights="<study>/downloads/models/{model}",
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
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    resources:
        **study.cluster.resources(gpu=True),
        turn=1,
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} evaluate --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule evaluate_without_model:
    """The same for a family that only compares with references, which gets no GPU."""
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
        metric=study.without_model("evaluate"),
    priority: study.priority(1)
    group:
        study.group(SCORES)
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
        turn=1,
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} evaluate_without_model"
        " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


ruleorder: evaluate_without_model > evaluate


rule synthetic_experiment:
    """Run one of SLALOM's experiments on generated data."""
    output:
        folder=update(directory("<study>/synthetic/{experiment}")),
    log:
        "<study>/logs/synthetic/{experiment}.log",
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    resources:
        **study.cluster.resources(gpu=False),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} synthetic --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
