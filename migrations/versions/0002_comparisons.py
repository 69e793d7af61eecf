"""How each scan was acquired, comparisons of two eyes, and episodes of optic neuritis."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("scans", sa.Column("acquisition", sa.JSON(), nullable=True))
    op.create_table(
        "comparisons",
        sa.Column("id", BIG, primary_key=True),
        sa.Column("right_result_id", BIG, sa.ForeignKey("results.id"), nullable=False),
        sa.Column("left_result_id", BIG, sa.ForeignKey("results.id"), nullable=False, index=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("difference_um", sa.Double(), nullable=True),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.UniqueConstraint("right_result_id", "left_result_id"),
    )
    op.create_table(
        "neuritis",
        sa.Column("id", BIG, primary_key=True),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_id_issuer", sa.Text(), nullable=False),
        sa.Column("eye", sa.Text(), nullable=False),
        sa.Column("onset", sa.Date(), nullable=False),
        sa.Column("recorded_at", TIME, nullable=False),
        sa.UniqueConstraint("patient_id", "patient_id_issuer", "eye", "onset"),
    )
