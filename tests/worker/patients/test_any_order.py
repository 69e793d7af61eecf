"""Arrivals, corrections and upgrades in any order never join two people, and end alike."""

import os
import random

import pytest

from tests.support.queries import audit
from tests.support.ward import BLANK, PEOPLE, corrected, gcipl, visit, whose
from worker.db.tables import Scan

SEEDS = range(int(os.environ.get("ORDER_SEEDS", "4")))
YEARS = {"anna": [2020, 2021, 2022], "bert": [2020, 2023, 2024], "cleo": [2021, 2025, 2026]}


class Story:
    """Three people's scans with five kinds of mistake, and the steps that put them right."""

    def __init__(self, ward):
        self.ward, self.arrived = ward, set()
        shared = {"PatientID": "A"}  # Bert has been given Anna's ID
        self.scans = {
            "anna": visit("anna", 2020),
            "anna left": visit("anna", 2020, "L"),
            "blank": visit("anna", 2021, **BLANK),
            "married": visit("anna", 2022, PatientName="Neu^Anna"),
            "bert": visit("bert", 2020, **shared),
            "mistyped": visit("bert", 2023, **PEOPLE["cleo"]),
            "mislabeled": visit("bert", 2024, labeled="L", **shared),
            "cleo": visit("cleo", 2021),
            "second id": visit("cleo", 2025, PatientID="C2"),
            "stray": visit("cleo", 2026, **PEOPLE["anna"]),
        }
        self.waiting = {name: (set(), self._arrival(name)) for name in self.scans}
        resent = corrected(self.scans["mistyped"], **PEOPLE["bert"] | shared)
        self.waiting |= {
            "resend": ({"mistyped"}, lambda: ward.receive(resent)),
            "merge": ({"cleo", "second id"}, self._merge),
            "move": ({"cleo", "stray"}, lambda: self._move("stray", "cleo")),
            "eye": ({"mislabeled"}, lambda: self._correct("eye", "mislabeled", eye="R")),
            "place": ({"anna", "bert", "blank"}, lambda: self._move("blank", "anna")),
            "split": ({"anna", "bert"}, self._split),
            "upgrade": (set(), self._upgrade),
            "second upgrade": (set(), self._upgrade),
        }

    def step(self, rng):
        name = rng.choice([k for k, (needs, _) in self.waiting.items() if needs <= self.arrived])
        self.undoes = rng.random() < 0.3
        self.waiting.pop(name)[1]()
        self.arrived.add(name)
        queued = self.ward.rows(Scan, state="queued")
        for each in rng.sample(queued, rng.randint(0, len(queued))):
            self.ward.worker.run(each.id)

    def _arrival(self, name):
        return lambda: self.ward.receive(self.scans[name])

    def _record(self, name):
        return self.ward.rows(Scan, id=self.ward.number(self.scans[name]))[0].record_id

    def _correct(self, kind, *names, **options):
        scans = [self.scans[name] for name in names]
        if self.undoes:
            self.ward.undo(self.ward.correct(kind, *scans, **options).correction)
        self.ward.correct(kind, *scans, **options)

    def _merge(self):
        self._correct("merge", patient="C2", to_record=self._record("cleo"))

    def _move(self, name, to):
        self.ward.work()  # as an administrator would, once the reports are there
        if self._record(name) != self._record(to):
            self._correct("move", name, to_record=self._record(to))

    def _split(self):
        self.ward.work()
        if any(each.doubt == "shared_id" for each in self.ward.rows(Scan, patient_id="A")):
            self._correct("split", patient="A")

    def _upgrade(self):
        self.ward.segmenter += 1


def people_in(result):
    values = [each["gcipl_um"] for each in (result["change"] or {}).get("visits", [])]
    values += [(result["inter_eye"] or {}).get(side) for side in ("right_um", "left_um")]
    return {whose(um) for um in values if um}


@pytest.mark.parametrize(
    ("database_url", "seed"),
    [("postgresql" if seed % 3 == 2 else "sqlite", seed) for seed in SEEDS],
    indirect=["database_url"],
)
def test_any_order_keeps_people_apart_and_ends_in_the_same_trends(ward, seed):
    rng, story = random.Random(seed), Story(ward)
    while story.waiting:
        story.step(rng)
        assert all(len(people_in(each)) <= 1 for each in audit(ward.database, "results"))
    ward.work()
    last = {name: visit(name, 2027, PatientID="C" if name == "cleo" else "A") for name in PEOPLE}
    ward.send(*last.values())
    for name, scan in last.items():
        (result,) = ward.results(scan)
        expected = [gcipl(name, year, segmenter=2) for year in (*YEARS[name], 2027)]
        assert [each["gcipl_um"] for each in result["change"]["visits"]] == expected
        rows = audit(ward.database, "history", record=result["patient"]["record"], eye="R")
        assert [each["thickness_um"]["GCIPL"]["annulus"] for each in rows] == expected
        assert (rows[-1]["change"], result["not_compared"]) == (result["change"], [])
    assert (len(ward.records()), ward.alarms()) == (3, set())
