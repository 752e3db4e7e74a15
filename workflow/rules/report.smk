use rule _job as aggregate with:
    """Turn the metrics' values into tables: intervals, paired comparisons, seed variance and claims."""
    input:
        results=study.needs("<study>/aggregate", "results"),
    output:
        folder=update(directory("<study>/aggregate")),
        tables=[update(f"<study>/{name}") for name in TABLES],
    log:
        "<study>/logs/aggregate.log",


use rule _job as report with:
    """Write the report's two pages, its figures and its LaTeX tables."""
    input:
        tables="<study>/aggregate",
    output:
        folder=update(directory("<study>/report")),
        page=update("<study>/report.html"),
        details=update("<study>/details.html"),
        figures=update(directory("<study>/figures")),
        tables=update(directory("<study>/tables")),
    log:
        "<study>/logs/report.log",
