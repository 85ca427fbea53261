from sr_commands.scripts import start

raise SystemExit(start("sr_service.cli.serve"))
