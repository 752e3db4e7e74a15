from attriflow.study.plan.study_plan import TABLES
from attriflow.run.snakefile import StudyWorkflow

# It reads the config, expands the grid, and tells Snakemake which results are out of date. See docs/architecture.md.
study = StudyWorkflow(workflow)


pathvars:
    study=study.root,


# On a cluster, the jobs of a group take turns, so their allocation needs one GPU and the sum of their times.
resource_scopes:
    turn="local",


wildcard_constraints:
    **dict.fromkeys(["dataset", "model", "seed", "split", "reference", "experiment"], "[^/]+"),
    **dict.fromkeys(["method", "metric", "group", "shard"], "[^/]+"),


rule all:
    input:
        "<study>/tracking",


rule synthetic:
    input:
        "<study>/synthetic/additive",
        "<study>/synthetic/recovery",


# These rules mark their outputs with `update`: a job replaces them once it has succeeded, so nothing is deleted first.
include: "workflow/rules/base.smk"
include: "workflow/rules/download.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/rationales.smk"
include: "workflow/rules/finetune.smk"
include: "workflow/rules/explain.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/track.smk"


onstart:
    study.life_cycle.start()


onsuccess:
    study.life_cycle.succeed()


onerror:
    study.life_cycle.fail()
