CALIBRATION = "runs/{dataset}/{model}/seed-{seed}/calibrate/{method}"
EXPLANATIONS = "runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}"


rule calibrate:
    """Choose a method's layer and variant on validation texts."""
    input:
        study.inputs(CALIBRATION),
    output:
        folder=directory(study.output(CALIBRATION)),
    log:
        study.log(CALIBRATION),
    priority: 2
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    params:
        spec=study.spec(CALIBRATION),
    shell:
        RUN_JOB


rule explain:
    """Explain one shard of the test examples with one method."""
    input:
        study.inputs(EXPLANATIONS),
    output:
        folder=directory(study.output(EXPLANATIONS)),
    log:
        study.log(EXPLANATIONS),
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    params:
        spec=study.spec(EXPLANATIONS),
    shell:
        RUN_JOB
