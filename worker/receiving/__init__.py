"""The listener's side of the service: admit callers, store and route objects, record refusals."""
