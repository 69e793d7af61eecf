"""Routes, priorities, retention, each answer of a PACS, commitment, refusals and back-fill."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
TEXT = sa.Text()
PAGE = 1000


def needed(name: str, kind: Any, *more: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, nullable=False, **options)


def upgrade() -> None:
    add_columns()
    add_tables()
    list_every_file_with_its_result()


def add_columns() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "scans": [
            sa.Column("route", TEXT),
            sa.Column("destinations", sa.JSON()),
            needed("analyze", sa.Boolean(), server_default=sa.true()),
            needed("priority", BIG, server_default=sa.text("2")),
            needed("from_archive", sa.Boolean(), server_default=sa.false()),
            *(sa.Column(name, TIME) for name in ("deleted_at", "returned_at", "requeued_at")),
        ],
        "attempts": [sa.Column("task", TEXT)],
        "deliveries": [
            needed("priority", BIG, server_default=sa.text("2")),
            sa.Column("identity", sa.JSON()),
            needed("rejected", sa.Boolean(), server_default=sa.false()),
            needed("turned_away", BIG, server_default=sa.text("0")),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.drop_index("ix_scans_state_id", "scans")
    op.drop_index("ix_deliveries_destination_state_next_try_at", "deliveries")
    index("scans", "state", "priority", "id")
    index("scans", "deleted_at", "id")
    index("deliveries", "destination", "state", "priority", "next_try_at", "id")


def add_tables() -> None:
    table(
        "answers",
        needed("delivery_id", BIG, sa.ForeignKey("deliveries.id"), index=True),
        sa.Column("transaction_uid", TEXT, index=True),
        needed("asked_at", TIME),
        sa.Column("answered_at", TIME),
        sa.Column("status", BIG),
        sa.Column("error", TEXT),
    )
    table(
        "commitments",
        *(needed(name, TEXT) for name in ("sender_ae_title", "sender_host", "transaction_uid")),
        needed("items", sa.JSON()),
        needed("requested_at", TIME),
        needed("state", TEXT),
        needed("next_try_at", TIME),
        sa.Column("reported_at", TIME),
        sa.Column("verdicts", sa.JSON()),
        sa.Column("error", TEXT),
    )
    index("commitments", "state", "next_try_at")
    table(
        "refusals",
        needed("first_at", TIME, index=True),
        needed("last_at", TIME),
        needed("count", BIG),
        *(needed(name, TEXT) for name in ("ae_title", "address", "reason")),
        sa.Column("status", BIG),
    )
    table(
        "backfills",
        needed("created_at", TIME),
        *(needed(name, TEXT) for name in ("pacs", "method")),
        *(sa.Column(name, sa.Date()) for name in ("since", "until")),
    )
    table(
        "backfill_steps",
        needed("backfill_id", BIG, sa.ForeignKey("backfills.id")),
        *(needed(name, TEXT) for name in ("kind", "key", "label", "state")),
        needed("tries", BIG),
        needed("next_try_at", TIME),
        sa.Column("found", BIG),
        sa.Column("error", TEXT),
        sa.UniqueConstraint("backfill_id", "kind", "key"),
    )
    index("backfill_steps", "state", "kind", "id")
    table(
        "heartbeats",
        *(needed(name, TEXT) for name in ("role", "host")),
        needed("pid", BIG),
        needed("seen_at", TIME),
    )


def table(name: str, *columns: Any) -> None:
    op.create_table(name, sa.Column("id", BIG, primary_key=True), *columns)


def index(name: str, *columns: str) -> None:
    op.create_index("_".join(["ix", name, *columns]), name, list(columns))


def list_every_file_with_its_result() -> None:
    """Some were known only to a delivery or a comparison, where retention would miss them."""
    connection, after = op.get_bind(), 0
    results = sa.table("results", *map(sa.column, ("id", "scan_id")), sa.column("files", sa.JSON()))
    deliveries = sa.table("deliveries", *map(sa.column, ("scan_id", "result_id", "kind", "path")))
    right, left = sa.column("right_result_id", BIG), sa.column("left_result_id", BIG)
    comparisons = sa.table("comparisons", right, left, sa.column("report", sa.JSON()))
    paged = sa.select(results).order_by(results.c.id).limit(PAGE)
    while page := connection.execute(paged.where(results.c.id > after)).all():
        files, after = {row.id: dict(row.files or {}) for row in page}, page[-1].id
        owed = sa.select(deliveries).where(deliveries.c.scan_id.in_({row.scan_id for row in page}))
        for row in connection.execute(owed.where(deliveries.c.result_id.in_(files))):
            files[row.result_id][row.kind] = row.path
        for row in connection.execute(
            sa.select(comparisons).where(right.in_(files) | left.in_(files))
        ):
            if (second := max(row.right_result_id, row.left_result_id)) in files:
                files[second]["comparison"] = f"results/{row.report['instance_uid']}.dcm"
        connection.execute(
            results.update().where(results.c.id == sa.bindparam("which")),
            [{"which": number, "files": named} for number, named in files.items()],
        )
