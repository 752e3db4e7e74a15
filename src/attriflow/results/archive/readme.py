"""The archive's README: what it holds, and the commands that check and repeat the study."""

import shlex
from collections.abc import Iterator

from attriflow.results.archive.layout import CONFIG, LOCK
from attriflow.results.archive.project import ProjectWriter
from attriflow.results.archive.scrubbing import FILL_IN
from attriflow.results.origins import Origins
from attriflow.results.unpacking import RECORDED

_TEMPLATE = """\
# The study "{name}"

A comparison of attribution methods, made with {release}. Start with `{recorded}/report.html`.

## Check it

Install that release of attriflow from its source, with Python {python}, and run this in the unpacked folder:

```sh
python3 -m venv .venv && source .venv/bin/activate
pip install --no-deps -r {lock}
pip install --no-deps PATH_TO_ATTRIFLOW
attriflow verify .
```

That checks each file's hash, and computes the statistics again from the per-example values. It runs no code of the
archive's, and needs no model or network.

## Repeat it

{needs}

```sh
attriflow run {config}
attriflow compare . {results}
```

On other hardware, training does not repeat exactly. `compare` then says which numbers moved beyond noise.

## Files

| In `{recorded}/` | Content |
| --- | --- |
| `metrics.parquet`, `alternatives.parquet` | Each example's values, under the main settings and the others |
| `similarities.parquet` | How alike each example's explanations are, between seeds and between repeats |
| `design.json` | What else the statistics are computed from |
| `*.csv`, `tables/`, `figures/` | The statistics, as tables, as LaTeX and as figures |
| `origins.json` | Each job's settings, hashes and versions, and a hash of each test example |
{further}"""
_TEXTS_ROW = "| `texts.parquet`, `runs/**/explain/`, `references/` | The texts, their explanations and rationales |\n"
_WEIGHTS_ROW = "| `runs/**/model/` | The trained weights |\n"


def readme(origins: Origins, project: ProjectWriter, lock: str) -> str:
    """The text of an archive's README. `lock` is the text of the archive's `requirements.lock`."""
    aggregate = origins.jobs["aggregate"]
    name = origins.config["name"]
    release = f"attriflow {aggregate.attriflow}"
    if aggregate.commit:
        release += f" at commit {aggregate.commit}"
    further_rows = ""
    if project.options.with_texts:
        further_rows += _TEXTS_ROW
    if project.options.with_weights:
        further_rows += _WEIGHTS_ROW
    return _TEMPLATE.format(
        name=name,
        release=release,
        python=aggregate.python,
        recorded=RECORDED,
        lock=LOCK,
        config=CONFIG,
        results=shlex.quote(f"results/{name}"),
        needs="\n\n".join(_requirements(origins, project, lock)),
        further=further_rows,
    )


def _requirements(origins: Origins, project: ProjectWriter, lock: str) -> Iterator[str]:
    """The README's paragraphs on what a reader must bring or change to repeat the study."""
    yield "Models and data sets that have a public source are downloaded."
    if project.lacking:
        yield "These inputs are not in the archive. Put your copies in their places:"
        yield "\n".join(f"- `{place}`" for place in project.lacking)
    for adapter, base in project.bases.items():
        yield (
            f"`{base}` is the base model of the adapter `{adapter}`. "
            f"Set `base_model_name_or_path` in `{adapter}/adapter_config.json` to `./{base}`."
        )
    if project.moved:
        names = ", ".join(f"`{place}`" for place in project.moved)
        yield f"The plug-ins found these files outside the project. Point their code at the new places: {names}."
    if project.secret_places:
        files = ", ".join(f"`{place}`" for place in (CONFIG, *project.with_secrets_removed))
        yield f"These options held secrets. Put your own in place of each `{FILL_IN}` and its number, in {files}:"
        yield "\n".join(f"- {place}" for place in project.secret_places)
    set_variables: set[str] = set()
    for job in origins.jobs.values():
        set_variables |= {name for name, digest in (job.variables or {}).items() if digest}
    if set_variables:
        names = ", ".join(f"`{name}`" for name in sorted(set_variables))
        yield f"The plug-ins read environment variables that the author had set. Ask for their values: {names}."
    if project.lacking_pictures:
        names = ", ".join(project.lacking_pictures)
        yield f"Bring also the pictures that the tables of these data sets name outside their folders: {names}."
    if project.with_absolute_paths:
        names = ", ".join(f"`{place}`" for place in project.with_absolute_paths)
        yield f"Point the whole paths in {names} at the files in this folder."
    if project.altered:
        yield "Names, paths or secrets were taken out of some files, so `compare` does not compare their hashes."
    if project.missing_rankings:
        names = ", ".join(project.missing_rankings)
        yield f"The GPT rankings ({names}) are not here. To buy them again, set `submit_batch: true`."
    if code := [place for place in project.copied if place.endswith(".py")]:
        yield f"A run executes the author's code, so read it first: {', '.join(f'`{place}`' for place in code)}."
    used = {
        (name, version.partition("+")[0]) for job in origins.jobs.values() for name, version in job.packages.items()
    }
    locked = {line.partition(" ")[0].partition("+")[0] for line in lock.splitlines()}
    if unlocked := sorted(f"{name} {version}" for name, version in used if f"{name}=={version}" not in locked):
        yield f"Some results were made with other versions than the locked ones: {', '.join(unlocked)}."
