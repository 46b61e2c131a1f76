import sys

from mdtest.cli import main

sys.exit(main())
