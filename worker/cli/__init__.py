"""The command line. `--help` imports these modules, so each command imports its own code."""
