# SHIM
import sys

from attriflow.models.running import shortcuts

sys.modules[__name__] = shortcuts
