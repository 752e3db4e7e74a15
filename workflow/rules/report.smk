rule aggregate:
    """Intervals, paired comparisons, seed variance and claims."""
    input:
        results=study.needs("<study>/aggregate", "results"),
    output:
        folder=update(directory("<study>/aggregate")),
        tables=[update(f"<study>/{name}") for name in TABLES],
    log:
        "<study>/logs/aggregate.log",
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} aggregate --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"


rule report:
    """The two pages, the figures and the LaTeX tables."""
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
    conda:
        "../../envs/attriflow.yaml"
    resources:
        **study.cluster.resources(gpu=False),
    params:
        program=study.program,
        settings=study.settings,
    shell:
        "{params.program} report --out {output.folder:q} --log {log:q} --threads {threads} <<< {params.settings:q}"
