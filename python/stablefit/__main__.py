from stablefit._cli import main

raise SystemExit(main())
