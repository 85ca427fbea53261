from sr_learn.cli import main

raise SystemExit(main())
