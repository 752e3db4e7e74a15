SPLIT = "data/{dataset}/{split}"


rule prepare:
    """Draw one split of a data set."""
    input:
        study.inputs(SPLIT),
    output:
        folder=directory(study.output(SPLIT)),
    log:
        study.log(SPLIT),
    conda:
        "../../envs/attriflow.yaml"
    params:
        spec=study.spec(SPLIT),
    shell:
        RUN_JOB
