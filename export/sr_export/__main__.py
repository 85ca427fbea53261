from sr_export.cli import main

raise SystemExit(main())
