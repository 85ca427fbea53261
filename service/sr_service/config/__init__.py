"""From flags, variables and a models file to one frozen plan. No other code reads a flag."""
