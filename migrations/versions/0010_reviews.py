"""Signed reviews, drafts, and results that are held until they are signed."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

audit = import_module("migrations.versions.0006_audit")
BIG, TEXT, TIME, needed, table = audit.BIG, audit.TEXT, audit.TIME, audit.needed, audit.table


def upgrade() -> None:
    table(
        "reviews",
        needed("scan_id", BIG, sa.ForeignKey("scans.id"), index=True),
        needed("seen_result_id", BIG, sa.ForeignKey("results.id")),
        needed("decision", sa.JSON()),
    )
    table(
        "drafts",
        needed("scan_id", BIG, sa.ForeignKey("scans.id"), unique=True),
        needed("editor", TEXT),
        needed("started_at", TIME),
        needed("revision", BIG),
        needed("edits", sa.JSON()),
    )
    op.add_column("scans", needed("review", TEXT, server_default="none"))
    op.add_column("results", needed("held", sa.Boolean(), server_default=sa.false()))
    op.add_column("results", sa.Column("automatic", sa.JSON()))
    # Earlier results stay off the review list, and can still be opened and signed.
    for name in ("review_id", "review_rank"):
        op.add_column("results", sa.Column(name, BIG))
    op.create_index("ix_results_review_rank_id", "results", ["review_rank", "id"])
    op.create_index("ix_results_held_superseded", "results", ["held", "superseded"])
