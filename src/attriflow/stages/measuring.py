# SHIM
from attriflow.stages.collecting.design import read_design as design_of  # noqa: F401
from attriflow.stages.collecting.measurements import read_measurements as measurements  # noqa: F401
