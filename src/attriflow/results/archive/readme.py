"""The archive's README: what it holds, and the commands that check and repeat the study."""

import shlex
from collections.abc import Iterator

from attriflow.results.archive.layout import CONFIG, LOCK
from attriflow.results.archive.project import Project
from attriflow.results.archive.scrubbing import FILL_IN
from attriflow.results.origins import Origins
from attriflow.results.unpacking import RECORDED

_TEXT = """\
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
_TEXTS = "| `texts.parquet`, `runs/**/explain/` | The data sets' texts, and their explanations |\n"
_WEIGHTS = "| `runs/**/model/` | The trained weights |\n"


def readme(origins: Origins, project: Project, lock: str) -> str:
    made, name = origins.jobs["aggregate"], origins.config["name"]
    return _TEXT.format(
        name=name,
        release=f"attriflow {made.attriflow}" + (f" at commit {made.commit}" if made.commit else ""),
        python=made.python,
        recorded=RECORDED,
        lock=LOCK,
        config=CONFIG,
        results=shlex.quote(f"results/{name}"),
        needs="\n\n".join(_needs(origins, project, lock)),
        further=_TEXTS * project.wishes.with_texts + _WEIGHTS * project.wishes.with_weights,
    )


def _needs(origins: Origins, project: Project, lock: str) -> Iterator[str]:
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
        files = ", ".join(f"`{place}`" for place in (CONFIG, *project.with_blanks))
        yield f"These options held secrets. Put your own in place of each `{FILL_IN}` and its number, in {files}:"
        yield "\n".join(f"- {place}" for place in project.secret_places)
    if were_set := {name for job in origins.jobs.values() for name, digest in (job.variables or {}).items() if digest}:
        names = ", ".join(f"`{name}`" for name in sorted(were_set))
        yield f"The plug-ins read environment variables that the author had set. Ask for their values: {names}."
    if project.lacking_pictures:
        names = ", ".join(project.lacking_pictures)
        yield f"Bring also the pictures that the tables of these data sets name outside their folders: {names}."
    if project.with_paths:
        names = ", ".join(f"`{place}`" for place in project.with_paths)
        yield f"Point the whole paths in {names} at the files in this folder."
    if project.altered:
        yield "Names, paths or secrets were taken out of some files, so `compare` does not compare their hashes."
    if project.unbought:
        names = ", ".join(project.unbought)
        yield f"The GPT rankings ({names}) are not here. To buy them again, set `submit_batch: true`."
    if code := [place for place in project.copied if place.endswith(".py")]:
        yield f"A run executes the author's code, so read it first: {', '.join(f'`{place}`' for place in code)}."
    used = {
        (name, version.partition("+")[0]) for job in origins.jobs.values() for name, version in job.packages.items()
    }
    locked = {line.partition(" ")[0].partition("+")[0] for line in lock.splitlines()}
    if other := sorted(f"{name} {version}" for name, version in used if f"{name}=={version}" not in locked):
        yield f"Some results were made with other versions than the locked ones: {', '.join(other)}."
