# The other rules take their command from these two, and add their own inputs, outputs and log. The command runs the
# job's module in `attriflow/stages/`.


rule _job:
    """The base of every rule. It is never run itself."""
    log:
        "<study>/logs/unused.log",
    wildcard_constraints:
        **study.wildcard_constraints,
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


use rule _job as _model_job with:
    """The base of the rules that run a model, and so get a GPU on a cluster."""
    threads: study.threads
    resources:
        **study.cluster.resources(gpu=True),
        turn=1,
