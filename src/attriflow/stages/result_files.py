# SHIM
from attriflow.stages.common.result_files import *  # noqa: F403
