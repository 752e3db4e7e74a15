rule track:
    """Mirror the files into MLflow. No other rule opens the store."""
    input:
        study.inputs("tracking"),
    output:
        folder=directory(study.output("tracking")),
    log:
        study.log("tracking"),
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        spec=study.spec("tracking"),
    shell:
        RUN_JOB
