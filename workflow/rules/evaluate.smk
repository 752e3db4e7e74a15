SCORES = "runs/{dataset}/{model}/seed-{seed}/evaluate/{metric}/{group}/{shard}"
EXPERIMENT = "synthetic/{experiment}"


rule evaluate:
    """Score a group of methods with one family of metrics."""
    input:
        study.inputs(SCORES),
    output:
        folder=directory(study.output(SCORES)),
    params:
        spec=study.spec(SCORES),
    log:
        study.log(SCORES),
    threads: study.threads
    priority: 1
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB


rule synthetic_experiment:
    """Run one of SLALOM's experiments on generated data."""
    input:
        study.inputs(EXPERIMENT),
    output:
        folder=directory(study.output(EXPERIMENT)),
    params:
        spec=study.spec(EXPERIMENT),
    log:
        study.log(EXPERIMENT),
    threads: study.threads
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB
