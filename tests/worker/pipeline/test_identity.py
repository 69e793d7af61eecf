"""The rule that tells the people under one patient ID apart."""

from datetime import date
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_io.reading.demographics import Demographics
from dicom_io.reading.names import may_be_one_name
from worker.pipeline.identity import FiledObject, are_in_conflict, group_by_person


def who(name="", year=None, sex=""):
    return Demographics(patient_id="1", name=name, birth_date=year and date(year, 1, 1), sex=sex)


def grouped(*stated, order=None):
    objects = [FiledObject(k, each, f"study {k}", True) for k, each in enumerate(stated)]
    people = group_by_person([objects[k] for k in order or range(len(objects))], {})
    return sorted((sorted(e.number for e in each.objects), each.doubt) for each in people)


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ("Müller^Anna", "MUELLER^ANNA^^^", True),
        ("Müller^Anna", "Schmidt^Anna", True),
        ("Müller^Anna", "Müller^Anna^Maria^Dr.", True),
        ("Müller^Anna", "Müller^A.", True),
        ("Müller^Anna", "Anna^Müller", True),
        ("Müller^Anna", "Anna Müller", True),
        ("Müller^Anna", "Müller, Anna", True),
        ("Müller^Anna", "Müller", True),
        ("Berg^Søren", "Berg^Soren", True),
        ("Berg^Jürgen", "Berg^Juergen", True),
        ("Roy^Anne-Marie", "Roy^Annemarie", True),
        ("Yamada^Tarou=山田^太郎", "=山田^太郎", True),
        ("Müller^Anna", "Müller^Berta", False),
        ("Müller^Anna", "Müller^Ann", False),
        ("Müller^Anna^Maria", "Müller^Anna^Lena", False),
        ("Müller^Anna", "Schmidt^Bernd", False),
        ("Anna Müller", "Bernd Müller", False),
        ("Alice", "Bob", False),
        ("Li Li", "Li Wei", False),
        ("SMITH S", "SMITH JOHN", False),
        ("Smith^S", "John Smith", False),
        ("Smith^J", "John Smith", True),
        ("王小明", "王小红", False),
        ("王^明", "王^明华", False),
        ("Test^1", "Test^12", False),
    ],
)
def test_names_agree_unless_the_given_names_differ(one, other, agree):
    assert may_be_one_name(one, other) == may_be_one_name(other, one) == agree


def test_a_missing_value_or_a_new_family_name_is_no_conflict():
    stated = who("Müller^Anna", 1980, "F"), who("Schmidt^Anna", sex="O"), who(), who("^^", 1980)
    assert grouped(*stated) == [([0, 1, 2, 3], None)]


@pytest.mark.parametrize(
    "other", [who("M^Anna", 1981, "F"), who("M^Anna", 1980, "M"), who("M^Berta", 1980, "F")]
)
def test_any_one_trait_tells_two_people_apart_and_a_blank_scan_joins_neither(other):
    anna = who("M^Anna", 1980, "F")
    assert grouped(anna, other, anna, who(), who()) == [
        ([0, 2], "shared_id"), ([1], "shared_id"), ([3], "unplaced"), ([4], "unplaced"),
    ]  # fmt: skip


def test_an_initial_that_fits_two_people_joins_neither():
    found = grouped(who("M^Anna"), who("M^Alice"), who("M^A"))
    assert found == [([0], "shared_id"), ([1], "shared_id"), ([2], "unplaced")]


def test_thousands_of_people_under_a_placeholder_id_stay_apart():
    assert len(grouped(*(who(f"Family^Given{k}") for k in range(3000)))) == 3000


STATED = st.builds(
    who,
    st.sampled_from(["", "M^Anna", "S^Anna", "M^A", "M^Alice", "M^Bob", "M"]),
    st.sampled_from([None, 1950, 1980]),
    st.sampled_from(["", "F", "M", "O"]),
)


@given(st.lists(STATED, min_size=1, max_size=7), st.randoms())
def test_the_rule_never_joins_a_conflict_and_ignores_the_order(stated, random):
    found = grouped(*stated)
    assert found == grouped(*stated, order=random.sample(range(len(stated)), len(stated)))
    assert sorted(k for numbers, _ in found for k in numbers) == list(range(len(stated)))
    for numbers, doubt in found:
        assert not any(are_in_conflict(stated[a], stated[b]) for a, b in combinations(numbers, 2))
        assert bool(doubt) == are_in_conflict(*stated)
