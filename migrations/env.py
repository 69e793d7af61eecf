"""Run by Alembic, on the connection that worker.db.migrate hands it."""

from alembic import context

from worker.db.tables import Table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
