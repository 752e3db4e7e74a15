# SHIM
from attriflow.data.sources.funnybirds import PART_COLOURS, PARTS, Classes, Sample  # noqa: F401
