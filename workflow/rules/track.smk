use rule _job as track with:
    """Mirror the files into MLflow. No other rule opens the store."""
    input:
        tables="<study>/aggregate",
        report="<study>/report",
    output:
        folder=update(directory("<study>/tracking")),
    log:
        "<study>/logs/tracking.log",
    localrule: True


use rule _job as restore with:
    """In a rerun, take a job's output from the tracked run."""
    output:
        folder=update(directory("<study>/{job}")),
    log:
        "<study>/logs/{job}.log",
    wildcard_constraints:
        job=study.restored(),
    localrule: True


ruleorder: restore > download_model > prepare > rationales > finetune > explain
