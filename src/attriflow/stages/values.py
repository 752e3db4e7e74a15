# SHIM
from attriflow.stages.collecting.measurements import METRICS_SCHEMA as SCHEMA  # noqa: F401
