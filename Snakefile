from attriflow.study.jobs import TABLES
from attriflow.study.workflow import StudyWorkflow

study = StudyWorkflow(workflow)
# Each job finds its settings in the plan that `study.start` writes; `params` holds them to trigger reruns.
RUN_JOB = '"$ATTRIFLOW_PYTHON" -P "$ATTRIFLOW_STAGES" "$ATTRIFLOW_STUDY" {output.folder:q} {threads}'


wildcard_constraints:
    **dict.fromkeys(["dataset", "model", "seed", "split", "reference", "experiment"], "[^/]+"),
    **dict.fromkeys(["method", "metric", "group", "shard"], "[^/]+"),


rule all:
    input:
        study.output("report.html"),
        study.output("tracking"),


rule synthetic:
    input:
        study.output("synthetic/additive"),
        study.output("synthetic/recovery"),


include: "workflow/rules/download.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/rationales.smk"
include: "workflow/rules/finetune.smk"
include: "workflow/rules/explain.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/track.smk"


onstart:
    study.start()


onsuccess:
    study.succeed()


onerror:
    study.fail()
