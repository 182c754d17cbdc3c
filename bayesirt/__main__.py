"""`python -m bayesirt`."""

import sys

from bayesirt.cli import main

sys.exit(main())
