SPLIT = "<study>/data/{dataset}/{split}"


rule prepare:
    """Draw one split of a data set."""
    input:
        source=study.needs(SPLIT, "source"),
        tokenizer=study.needs(SPLIT, "tokenizer"),
    output:
        folder=update(directory(SPLIT)),
    log:
        "<study>/logs/data/{dataset}/{split}.log",
    # Splits come first, so that a Batch job is sent early.
    priority: study.priority(4)
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} prepare --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
