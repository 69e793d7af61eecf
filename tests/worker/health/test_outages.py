"""A frozen database, a missing broker and a PACS that stays down all show, and hang nothing."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import make_url

from dicom_io.network.association import Peer
from dicom_io.network.errors import SendError
from dicom_io.network.storage_scu import store
from tests.support import peers
from tests.support.builders import photograph, save
from tests.support.console import console
from tests.support.reception import reception
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Delivery
from worker.delivery.sending import DeliverySender
from worker.settings.model import Settings

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_a_frozen_postgresql_gets_a_refusal_and_a_503_and_then_works_again(tmp_path, monkeypatch):
    monkeypatch.setattr("worker.console.state.QUICK_ANSWER_S", 2)
    with peers.Postgres() as server:
        upgrade(url := make_url(server.new_database()))
        listener = {"port": peers.free_port(), "min_free_mb": 0}
        settings = Settings(data_dir=tmp_path, database_url=str(url), listener=listener)
        ours, database = Peer("OCTOPACS", "127.0.0.1", listener["port"]), connect(url, 2)
        with reception(settings, database), console(settings, connect(url)) as web:
            file = save(photograph(), tmp_path / "a.dcm")
            assert store(ours, "DEVICE", file) == 0
            assert web.anonymous().get("/readyz").json()["database"]
            with server.frozen():
                with pytest.raises(SendError) as refused:
                    store(ours, "DEVICE", file)
                ready = web.anonymous().get("/readyz")
            assert (refused.value.status, ready.status_code) == (0xA700, 503)
            assert (ready.json(), store(ours, "DEVICE", file)) == ({"database": False}, 0)


@only_sqlite
def test_readiness_and_the_alarms_say_when_redis_is_down(configure, database):
    redis = peers.Redis()
    with console(configure(broker_url=redis.url), database) as web:
        with redis:
            assert web.anonymous().get("/readyz").json()["broker"] is True
        assert web.anonymous().get("/readyz").json()["broker"] is False
        assert 'octopacs_alarm{name="broker"} 1.0' in web.anonymous().get("/metrics").text


def test_a_retry_while_the_pacs_is_down_keeps_the_alarm_and_tries_at_once(ward, command):
    ward.send(photograph())
    ward.change(Delivery, queued_at=datetime.now(UTC) - timedelta(days=8))
    sender = DeliverySender(ward.settings.destinations[0], ward.settings, ward.database)
    sender._times_unreachable = 9  # so that it pauses for as long as it ever does
    assert (sender.send_next(), ward.rows(Delivery)[0].state) == (True, "failed")
    for tries in (2, 3):
        command("retry")
        assert ward.alarms() == {"delivery"}
        assert (sender.send_next(), sender.send_next()) == (True, False)
        (row,) = ward.rows(Delivery)
        assert (row.tries, row.state, ward.alarms()) == (tries, "pending", {"delivery"})
        sender._next_look = 0
