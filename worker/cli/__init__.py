"""The command line. A command imports its heavy libraries only once it runs."""
