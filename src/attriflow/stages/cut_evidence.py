# SHIM
from attriflow.stages.collecting.references import loses_evidence  # noqa: F401
