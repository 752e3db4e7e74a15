"""Explain jobs take a text classifier's logits from the predict job, and no shard's logits depend on another shard."""

import json

import pyarrow.parquet as pq
from studies import Study

RUN = "runs/d/llama/seed-0"


def test_dmdintel_explains_the_stored_logits_which_more_examples_leave_unchanged(tmp_path, models):
    study = Study.small(tmp_path, models, methods=["dmdintel"], shard_size=3)
    study.config["models"]["llama"] |= {"finetune": None, "dtype": "bfloat16"}

    def logits_of(count):
        study.config["datasets"]["d"]["test"] = count
        study.run("--", f"results/study/{RUN}/explain/dmdintel/0")
        return json.loads((study.results / RUN / "predict/logits.json").read_text())

    first = logits_of(3)
    rows = pq.read_table(study.results / RUN / "explain/dmdintel/0/attributions.parquet").to_pylist()
    # Its own pass would compute the first layers in float32, and so give other logits.
    margins = {example_id: max(logits) - min(logits) for example_id, logits in first.items()}
    assert len(margins) == 3 and {row["example_id"]: row["output"] for row in rows} == margins
    assert first.items() < logits_of(12).items()
