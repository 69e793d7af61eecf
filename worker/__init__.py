"""The service: settings, database, tasks, delivery, audit and the command line."""
