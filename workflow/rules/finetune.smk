TRAINED = "<study>/runs/{dataset}/{model}/seed-{seed}/model"


rule finetune:
    """Fine-tune one model on one data set with one seed."""
    input:
        weights="<study>/downloads/models/{model}",
        train="<study>/data/{dataset}/train",
        validation="<study>/data/{dataset}/validation",
    output:
        folder=update(directory(TRAINED)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/model.log",
    priority: study.priority(3)
    conda:
        "../../envs/attriflow.yaml"
    threads: study.threads
    resources:
        **study.cluster.resources(gpu=True),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} finetune --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
