from sr_router.cli import main

raise SystemExit(main())
