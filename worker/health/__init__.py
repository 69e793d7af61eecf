"""Whether the service is set up well, and whether it is doing well."""
