"""`python -m mirage_sdk`, which is also how torchrun starts training."""

import sys

from mirage_sdk.cli import main

sys.exit(main())
