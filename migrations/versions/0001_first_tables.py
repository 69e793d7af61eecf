"""Scans, attempts, results, measurements and deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "scans",
        sa.Column("id", BIG, nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.Column("sender_ae_title", sa.Text(), nullable=False),
        sa.Column("sender_address", sa.Text(), nullable=False),
        sa.Column("report_ms", sa.Boolean(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("study_instance_uid", sa.Text(), nullable=False),
        sa.Column("study_date", sa.Text(), nullable=False),
        sa.Column("accession_number", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_id_issuer", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("manufacturer", sa.Text(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("conflicts_with", BIG, nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("attempt", BIG, nullable=False),
        sa.Column("attempts_left", BIG, nullable=False),
        sa.Column("lease_until", TIME, nullable=True),
        sa.Column("hints", BIG, nullable=False),
        sa.Column("next_hint_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["conflicts_with"], ["scans.id"], name=op.f("fk_scans_conflicts_with")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_scans")),
        sa.UniqueConstraint(
            "sop_instance_uid", "sha256", name=op.f("uq_scans_sop_instance_uid_sha256")
        ),
    )
    op.create_index(op.f("ix_scans_accession_number"), "scans", ["accession_number"], unique=False)
    op.create_index(op.f("ix_scans_patient_id"), "scans", ["patient_id"], unique=False)
    op.create_index(op.f("ix_scans_state_id"), "scans", ["state", "id"], unique=False)
    op.create_table(
        "attempts",
        sa.Column("id", BIG, nullable=False),
        sa.Column("scan_id", BIG, nullable=False),
        sa.Column("number", BIG, nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["scan_id"], ["scans.id"], name=op.f("fk_attempts_scan_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_attempts")),
        sa.UniqueConstraint("scan_id", "number", name=op.f("uq_attempts_scan_id_number")),
    )
    op.create_table(
        "results",
        sa.Column("id", BIG, nullable=False),
        sa.Column("scan_id", BIG, nullable=False),
        sa.Column("attempt", BIG, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("eye", sa.Text(), nullable=True),
        sa.Column("quality_passed", sa.Boolean(), nullable=False),
        sa.Column("ms_outcome", sa.Text(), nullable=False),
        sa.Column("segmenter_sha256", sa.Text(), nullable=True),
        sa.Column("classifier_sha256", sa.Text(), nullable=True),
        sa.Column("software_version", sa.Text(), nullable=False),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["scan_id"], ["scans.id"], name=op.f("fk_results_scan_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_results")),
        sa.UniqueConstraint("scan_id", "attempt", name=op.f("uq_results_scan_id_attempt")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", BIG, nullable=False),
        sa.Column("scan_id", BIG, nullable=False),
        sa.Column("result_id", BIG, nullable=True),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("queued_at", TIME, nullable=False),
        sa.Column("tries", BIG, nullable=False),
        sa.Column("next_try_at", TIME, nullable=False),
        sa.Column("delivered_at", TIME, nullable=True),
        sa.Column("status", BIG, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("fk_deliveries_result_id")
        ),
        sa.ForeignKeyConstraint(["scan_id"], ["scans.id"], name=op.f("fk_deliveries_scan_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
        sa.UniqueConstraint("path", "destination", name=op.f("uq_deliveries_path_destination")),
    )
    op.create_index(
        op.f("ix_deliveries_destination_state_next_try_at"),
        "deliveries",
        ["destination", "state", "next_try_at"],
        unique=False,
    )
    op.create_index(op.f("ix_deliveries_scan_id"), "deliveries", ["scan_id"], unique=False)
    op.create_table(
        "measurements",
        sa.Column("id", BIG, nullable=False),
        sa.Column("result_id", BIG, nullable=False),
        sa.Column("quantity", sa.Text(), nullable=False),
        sa.Column("structure", sa.Text(), nullable=False),
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("fk_measurements_result_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_measurements")),
        sa.UniqueConstraint(
            "result_id",
            "quantity",
            "structure",
            "zone",
            name=op.f("uq_measurements_result_id_quantity_structure_zone"),
        ),
    )
