rule download_data:
    """Fetch and verify a source of data."""
    output:
        folder=update(directory("<study>/downloads/data/{dataset}")),
    log:
        "<study>/logs/downloads/data/{dataset}.log",
    priority: study.priority(4)
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} download_data"
        " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule download_model:
    """Fetch a model and record its revision."""
    output:
        folder=update(directory("<study>/downloads/models/{model}")),
    log:
        "<study>/logs/downloads/models/{model}.log",
    priority: study.priority(0)
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} download_model"
        " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule download_tokenizer:
    """Fetch the tokenizer that a data set's length buckets or its benchmark need."""
    output:
        folder=update(directory("<study>/downloads/tokenizers/{dataset}")),
    log:
        "<study>/logs/downloads/tokenizers/{dataset}.log",
    priority: study.priority(4)
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} download_tokenizer"
        " --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
