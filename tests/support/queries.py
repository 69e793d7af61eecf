"""The audit's answers, as its JSON has them."""

from worker.audit.queries import AUDIT_QUERIES


def audit(database, name, **filters):
    (question,) = (each for each in AUDIT_QUERIES if each.name == name)
    return [e.model_dump(mode="json") for e in question.ask(database, question.options(**filters))]
