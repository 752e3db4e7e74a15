TRAINED = "<study>/runs/{dataset}/{model}/seed-{seed}/model"


use rule _model_job as finetune with:
    """Fine-tune one model on one data set with one seed."""
    input:
        weights=study.needs(TRAINED, "weights"),
        train="<study>/data/{dataset}/train",
        validation="<study>/data/{dataset}/validation",
    output:
        folder=update(directory(TRAINED)),
    log:
        "<study>/logs/runs/{dataset}/{model}/seed-{seed}/model.log",
    priority: study.priority(3)
