"""`python -m attriflow`."""

import sys

from attriflow.cli import main

sys.exit(main())
