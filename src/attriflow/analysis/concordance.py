# SHIM
from attriflow.analysis.ranks import with_ties  # noqa: F401
