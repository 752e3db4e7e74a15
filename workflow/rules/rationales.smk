REFERENCE = "<study>/references/{dataset}/{reference}"


rule label:
    """Get a GPT-style model's rankings, directly or as a batch, or only write the requests."""
    input:
        test="<study>/data/{dataset}/test",
    output:
        folder=update(directory("<study>/labelling/{dataset}/{reference}")),
    log:
        "<study>/logs/labelling/{dataset}/{reference}.log",
    # It mostly waits, so it starts first and holds no core. It does its own retrying, and a cancelled batch stays so.
    priority: study.priority(4)
    retries: 0
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    threads: 0
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} label --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule rank:
    """Have an open instruction model rank each text's words."""
    input:
        test="<study>/data/{dataset}/test",
        weights="<study>/downloads/models/_{dataset}--{reference}",
    output:
        folder=update(directory("<study>/ranking/{dataset}/{reference}")),
    log:
        "<study>/logs/ranking/{dataset}/{reference}.log",
    priority: study.priority(4)
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    resources:
        **study.cluster.resources(gpu=True),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} rank --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule rationales:
    """Import a reference and align it to the texts. Its kind decides which inputs it has."""
    input:
        test="<study>/data/{dataset}/test",
        train=study.needs(REFERENCE, "train"),
        source=study.needs(REFERENCE, "source"),
        label=study.needs(REFERENCE, "label"),
    output:
        folder=update(directory(REFERENCE)),
    log:
        "<study>/logs/references/{dataset}/{reference}.log",
    priority: study.priority(4)
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} rationales --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
