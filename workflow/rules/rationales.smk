LABELLING = "labelling/{dataset}/{reference}"
REFERENCE = "references/{dataset}/{reference}"


rule label:
    """Ask a GPT-style model for rankings, or write the Batch requests."""
    input:
        study.inputs(LABELLING),
    output:
        folder=directory(study.output(LABELLING)),
    log:
        study.log(LABELLING),
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        spec=study.spec(LABELLING),
    shell:
        RUN_JOB


rule rationales:
    """Import a reference and align it to the texts."""
    input:
        study.inputs(REFERENCE),
    output:
        folder=directory(study.output(REFERENCE)),
    log:
        study.log(REFERENCE),
    localrule: True
    conda:
        "../../envs/attriflow.yaml"
    params:
        spec=study.spec(REFERENCE),
    shell:
        RUN_JOB
