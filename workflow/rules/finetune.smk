TRAINED = "runs/{dataset}/{model}/seed-{seed}/model"


rule finetune:
    """Fine-tune one model on one data set with one seed."""
    input:
        study.inputs(TRAINED),
    output:
        folder=directory(study.output(TRAINED)),
    params:
        spec=study.spec(TRAINED),
    log:
        study.log(TRAINED),
    threads: study.threads
    priority: 3
    conda:
        "../../envs/attriflow.yaml"
    shell:
        RUN_JOB
