"""Run an audit query, and return its rows as they appear in JSON."""

from worker.audit.queries import AUDIT_QUERIES


def audit(database, name, **filters):
    (query,) = (each for each in AUDIT_QUERIES if each.name == name)
    return [e.model_dump(mode="json") for e in query.ask(database, query.options(**filters))]
