# SHIM
from attriflow.stages.common.examples import Examples, class_names  # noqa: F401
