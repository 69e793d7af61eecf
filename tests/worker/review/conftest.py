from contextlib import ExitStack

import pytest

from tests.support.desk import Desk


@pytest.fixture
def open_desk(configure, database, analyzer, stub_pages):
    with ExitStack() as stack:
        yield lambda review="none": Desk(
            configure(routes=[{"name": "all", "review": review}]), database, analyzer, stack
        )
