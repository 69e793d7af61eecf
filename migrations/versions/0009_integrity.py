"""The hashes of result files, the damage that was found, and when a delivery was last retried."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

audit = import_module("migrations.versions.0006_audit")
BIG, TEXT, TIME, needed, table = audit.BIG, audit.TEXT, audit.TIME, audit.needed, audit.table


def upgrade() -> None:
    # An existing file gets its row when it is first read and found whole.
    table("result_files", needed("path", TEXT, unique=True), needed("sha256", TEXT))
    table(
        "damage",
        needed("scan_id", BIG, sa.ForeignKey("scans.id"), index=True),
        needed("path", TEXT, unique=True),
        needed("found_at", TIME),
    )
    op.add_column("deliveries", sa.Column("retried_at", TIME))
