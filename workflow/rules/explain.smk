PREDICTIONS = "<study>/runs/{dataset}/{model}/seed-{seed}/predict"
CALIBRATION = "<study>/runs/{dataset}/{model}/seed-{seed}/calibrate/{method}"
EXPLANATIONS = "<study>/runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}"


rule predict:
    """Fix each test example's predicted class, for all methods and metrics."""
    input:
        weights="<study>/downloads/models/{model}",
        trained=study.if_planned(TRAINED),
        test="<study>/data/{dataset}/test",
    output:
        folder=update(directory(PREDICTIONS)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/predict.log",
    priority: study.priority(2)
    group:
        study.group(PREDICTIONS)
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
        "{params.program} predict --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule calibrate:
    """Choose a method's layer and variant on validation texts."""
    input:
        weights="<study>/downloads/models/{model}",
        trained=study.if_planned(TRAINED),
        validation="<study>/data/{dataset}/validation",
    output:
        folder=update(directory(CALIBRATION)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/calibrate/{method}.log",
    priority: study.priority(2)
    group:
        study.group(CALIBRATION)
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
        "{params.program} calibrate --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule explain:
    """Explain one shard of the test examples with one method."""
    input:
        weights="<study>/downloads/models/{model}",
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
        "{params.program} explain --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule explain_without_model:
    """The same for the controls, which get no GPU."""
    input:
        predictions=PREDICTIONS,
    output:
        folder=update(directory(EXPLANATIONS)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}.log",
    wildcard_constraints:
        method=study.without_model("explain"),
    priority: study.priority(0)
    group:
        study.group(EXPLANATIONS)
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
        turn=1,
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} explain_without_model"
        " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


ruleorder: explain_without_model > explain
