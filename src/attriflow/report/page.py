# SHIM
from attriflow.report.pages import write_report  # noqa: F401
