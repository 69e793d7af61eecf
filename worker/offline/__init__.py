"""Work on files without the service: `analyze`, cohorts and training labels."""
