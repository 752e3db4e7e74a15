SPLIT = "<study>/data/{dataset}/{split}"


use rule _job as prepare with:
    """Draw one split of a data set."""
    input:
        source=study.needs(SPLIT, "source"),
        tokenizer=study.needs(SPLIT, "tokenizer"),
        test=study.needs(SPLIT, "test"),
    output:
        folder=update(directory(SPLIT)),
    log:
        "<study>/logs/data/{dataset}/{split}.log",
    # Splits come first, so that a Batch job is sent early.
    priority: study.priority(4)
