rule track:
    """Mirror the files into MLflow. No other rule opens the store."""
    input:
        study.inputs("tracking"),
    output:
        folder=directory(study.output("tracking")),
    params:
        spec=study.spec("tracking"),
    log:
        study.log("tracking"),
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB
