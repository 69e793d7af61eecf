"""A result's files, how it read its scan, and whether a later object of the study outdated it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("results", sa.Column("files", sa.JSON(), nullable=True))
    op.add_column("results", sa.Column("reading", sa.Text(), nullable=True))
    op.add_column(
        "results", sa.Column("superseded", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("ix_scans_study_instance_uid", "scans", ["study_instance_uid"])
