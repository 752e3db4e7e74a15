# SHIM
from attriflow.report.csv_files import read_csv, write_csv  # noqa: F401
