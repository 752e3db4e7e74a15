CALIBRATION = "runs/{dataset}/{model}/seed-{seed}/calibrate/{method}"
EXPLANATIONS = "runs/{dataset}/{model}/seed-{seed}/explain/{method}/{shard}"


rule calibrate:
    """Choose a method's layer and variant on validation texts."""
    input:
        study.inputs(CALIBRATION),
    output:
        folder=directory(study.output(CALIBRATION)),
    params:
        spec=study.spec(CALIBRATION),
    log:
        study.log(CALIBRATION),
    threads: study.threads
    priority: 2
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB


rule explain:
    """Explain one shard of the test examples with one method."""
    input:
        study.inputs(EXPLANATIONS),
    output:
        folder=directory(study.output(EXPLANATIONS)),
    params:
        spec=study.spec(EXPLANATIONS),
    log:
        study.log(EXPLANATIONS),
    threads: study.threads
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB
