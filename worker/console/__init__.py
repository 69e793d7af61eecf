"""The web console: its pages, its JSON API, health checks and Prometheus metrics."""
