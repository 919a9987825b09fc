from samefit.cli import main

raise SystemExit(main())
