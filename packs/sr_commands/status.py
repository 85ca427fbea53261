"""The exit statuses. docs/commands.md says when each command gives them."""

OK = 0
FAILED = 1
USAGE = 2  # As argparse has it.
NOT_READY = 3
PASS_ABANDONED = 4
# A shell's numbers for SIGINT and SIGPIPE.
INTERRUPTED = 130
READER_GONE = 141
