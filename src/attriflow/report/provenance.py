"""The report's closing tables: the choices, data, models and software behind the numbers."""

from collections.abc import Iterator

from attriflow.cache.copies import describe_copies
from attriflow.cache.provenance import Provenance
from attriflow.registry import Options
from attriflow.report.blocks import Grid
from attriflow.report.content import Content
from attriflow.secret_names import with_secrets_replaced


def provenance_grids(content: Content) -> Iterator[Grid]:
    """The tables under the heading "Provenance". The page leaves out those that have no rows."""
    records = [job.provenance for job in content.finished.select()]
    yield _evaluation_grid(content)
    yield _options_grid(content, records)
    yield _calibration_grid(content)
    yield _data_grid(content)
    yield _models_grid(content, records)
    yield Grid("Copied, and not computed here", ["results"], [[sentence] for sentence in describe_copies(records)])
    yield _software_grid(records)


def _evaluation_grid(content: Content) -> Grid:
    rows = []
    for name, value in content.study.evaluation:
        if name in ("alternatives", "lead"):
            continue
        # As the setting `replacement`, None and a space would say nothing to a reader.
        if value is None:
            rows.append([name, "delete the word"])
        else:
            rows.append([name, "whitespace" if value == " " else str(value)])
    return Grid("Choices that could pick the winner, the same for all methods", ["setting", "value"], rows)


def _options_grid(content: Content, records: list[Provenance]) -> Grid:
    options_by_name = {
        (record.stage, record.metric or record.method): record.spec["options"]
        for record in records
        if record.stage in ("explain", "evaluate")
    }
    rows = [[content.shown(name), listed_options(options)] for (_, name), options in options_by_name.items() if options]
    return Grid("Options of methods and metrics", ["name", "options"], rows)


def _calibration_grid(content: Content) -> Grid:
    rows = []
    for job in content.finished.select("calibrate"):
        record = job.provenance
        calibration = job.read("calibration.json")
        if calibration["options"]:
            names = map(content.shown, (record.dataset, record.model, str(record.seed), record.method))
            rows.append([*names, listed_options(calibration["options"]), calibration.get("chosen", "")])
    return Grid("Chosen on validation texts", ["dataset", "model", "seed", "method", "options", "variant"], rows)


def _data_grid(content: Content) -> Grid:
    rows = []
    for job in content.finished.select("prepare"):
        split = job.read("split.json")
        left_out = "; ".join(f"{count} {reason}" for reason, count in split["left_out"].items())
        rows.append([content.shown(job.provenance.dataset), job.provenance.split, str(split["examples"]), left_out])
    return Grid("Data", ["dataset", "split", "examples", "left out"], rows)


def _models_grid(content: Content, records: list[Provenance]) -> Grid:
    rows = set()
    for record in records:
        if record.model_id:
            name = content.shown(record.model or record.reference)
            rows.add((name, record.model_id, record.model_revision or "local", record.device or ""))
    return Grid("Models", ["name", "id", "revision", "device"], [list(row) for row in sorted(rows)])


def _software_grid(records: list[Provenance]) -> Grid:
    versions_by_name: dict[str, set[str]] = {}
    for record in records:
        for name, version in (record.model_dump(include={"attriflow", "commit", "python"}) | record.packages).items():
            versions_by_name.setdefault(name, set()).add(version or "unknown")
    rows = [[name, ", ".join(sorted(versions))] for name, versions in versions_by_name.items()]
    return Grid("Software", ["name", "version"], rows)


def listed_options(options: Options) -> str:
    """Options as the text "name=value, name=value", with secrets withheld."""
    return ", ".join(f"{name}={_without_secrets(name, value)}" for name, value in options.items())


def _without_secrets(name: str, value: object) -> object:
    """The value of the option `name`, with each secret in it, such as an API key, replaced by "withheld".

    A report is passed around, and its set-up paragraph goes into a paper.
    """
    return with_secrets_replaced(value, lambda path, secret: "withheld", (name,))
