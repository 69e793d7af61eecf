"""What a deleted scan is known by, if it comes again in another encoding."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("scans", sa.Column("fingerprint", sa.Text()))
