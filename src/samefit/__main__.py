"""Run the command line, as `python -m samefit`."""

from samefit.cli import main

raise SystemExit(main())
