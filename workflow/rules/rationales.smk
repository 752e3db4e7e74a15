REFERENCE = "<study>/references/{dataset}/{reference}"


use rule _job as label with:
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
    threads: 0


use rule _model_job as rank with:
    """Have an open instruction model rank each text's words."""
    input:
        test="<study>/data/{dataset}/test",
        weights="<study>/downloads/models/_{dataset}--{reference}",
    output:
        folder=update(directory("<study>/ranking/{dataset}/{reference}")),
    log:
        "<study>/logs/ranking/{dataset}/{reference}.log",
    priority: study.priority(4)


use rule _job as rationales with:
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
