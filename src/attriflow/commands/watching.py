# SHIM
from attriflow.commands.study_selection import plans_to_show  # noqa: F401
