"""The report's closing tables: the choices, data, models and software behind the numbers."""

from collections.abc import Iterator

from attriflow.cache.copies import describe_copies
from attriflow.cache.secret_names import is_secret
from attriflow.registry import Options
from attriflow.report.blocks import Grid
from attriflow.report.content import Content


def provenance_grids(content: Content) -> Iterator[Grid]:
    finished = content.finished
    records = [job.provenance for job in finished.select()]
    settings = [
        [name, "delete the word" if value is None else "whitespace" if value == " " else str(value)]
        for name, value in content.study.evaluation
        if name not in ("alternatives", "lead")
    ]
    yield Grid("Choices that could pick the winner, the same for all methods", ["setting", "value"], settings)

    options = {
        (r.stage, r.metric or r.method): r.spec["options"] for r in records if r.stage in ("explain", "evaluate")
    }
    rows = [[content.shown(name), listed_options(own)] for (_, name), own in options.items() if own]
    yield Grid("Options of methods and metrics", ["name", "options"], rows)

    calibrations = [(job.provenance, job.read("calibration.json")) for job in finished.select("calibrate")]
    rows = [
        [
            *map(content.shown, (r.dataset, r.model, str(r.seed), r.method)),
            listed_options(found["options"]),
            found.get("chosen", ""),
        ]
        for r, found in calibrations
        if found["options"]
    ]
    yield Grid("Chosen on validation texts", ["dataset", "model", "seed", "method", "options", "variant"], rows)

    splits = [(job.provenance, job.read("split.json")) for job in finished.select("prepare")]
    rows = [
        [
            content.shown(r.dataset),
            r.split,
            str(split["examples"]),
            "; ".join(f"{n} {why}" for why, n in split["left_out"].items()),
        ]
        for r, split in splits
    ]
    yield Grid("Data", ["dataset", "split", "examples", "left out"], rows)

    models = {
        (content.shown(r.model or r.reference), r.model_id, r.model_revision or "local", r.device or "")
        for r in records
        if r.model_id
    }
    yield Grid("Models", ["name", "id", "revision", "device"], [list(row) for row in sorted(models)])

    yield Grid("Copied, and not computed here", ["results"], [[sentence] for sentence in describe_copies(records)])

    versions: dict[str, set[str]] = {}
    for record in records:
        for name, version in (record.model_dump(include={"attriflow", "commit", "python"}) | record.packages).items():
            versions.setdefault(name, set()).add(version or "unknown")
    yield Grid("Software", ["name", "version"], [[name, ", ".join(sorted(found))] for name, found in versions.items()])


def listed_options(options: Options) -> str:
    return ", ".join(f"{name}={_without_secrets(name, value)}" for name, value in options.items())


def _without_secrets(name: str, value: object) -> object:
    """A report is passed around, and its set-up paragraph goes into a paper."""
    if is_secret(name, value) and not isinstance(value, bool | None):
        return "withheld"
    if isinstance(value, dict):
        return {key: _without_secrets(str(key), item) for key, item in value.items()}
    return [_without_secrets(name, item) for item in value] if isinstance(value, list) else value
