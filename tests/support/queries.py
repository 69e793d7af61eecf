"""The audit's answers, as its JSON has them."""

from worker.audit.questions import QUESTIONS


def audit(database, name, **filters):
    (question,) = (each for each in QUESTIONS if each.name == name)
    return [e.model_dump(mode="json") for e in question.ask(database, question.options(**filters))]
