from attriflow.run.published_outputs import published_outputs
from attriflow.study.plan.study_plan import PAGES, TABLES


use rule _job as aggregate with:
    """Turn the metrics' values into tables: intervals, paired comparisons, seed variance and claims."""
    input:
        results=study.needs("<study>/aggregate", "results"),
    output:
        **published_outputs(TABLES, folder=update(directory("<study>/aggregate"))),
    log:
        "<study>/logs/aggregate.log",


use rule _job as report with:
    """Write the report's pages, its figures and its LaTeX tables."""
    input:
        tables="<study>/aggregate",
    output:
        **published_outputs(PAGES, folder=update(directory("<study>/report"))),
    log:
        "<study>/logs/report.log",
