rule track:
    """Mirror the files into MLflow. No other rule opens the store."""
    input:
        tables="<study>/aggregate",
        report="<study>/report",
    output:
        folder=update(directory("<study>/tracking")),
    log:
        "<study>/logs/tracking.log",
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} track --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule restore:
    """In a rerun, take a job's output from the tracked run."""
    output:
        folder=update(directory("<study>/{job}")),
    log:
        "<study>/logs/{job}.log",
    wildcard_constraints:
        job=study.restored(),
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} restore" " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


ruleorder: restore > download_model > prepare > rationales > finetune > explain
