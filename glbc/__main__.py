import sys

from glbc.cli import main

sys.exit(main())
