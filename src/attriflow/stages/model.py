# SHIM
from attriflow.stages.common.model import ModelInputs, load_model  # noqa: F401
