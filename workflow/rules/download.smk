use rule _job as download_data with:
    """Fetch and verify a source of data."""
    output:
        folder=update(directory("<study>/downloads/data/{dataset}")),
    log:
        "<study>/logs/downloads/data/{dataset}.log",
    priority: study.priority(4)
    localrule: True


use rule _job as download_model with:
    """Fetch a model and record its revision."""
    output:
        folder=update(directory("<study>/downloads/models/{model}")),
    log:
        "<study>/logs/downloads/models/{model}.log",
    priority: study.priority(0)
    localrule: True


use rule _job as download_tokenizer with:
    """Fetch the tokenizer that a data set's length buckets or its benchmark need."""
    output:
        folder=update(directory("<study>/downloads/tokenizers/{dataset}")),
    log:
        "<study>/logs/downloads/tokenizers/{dataset}.log",
    priority: study.priority(4)
    localrule: True
