"""The one rule that decides which objects under a patient ID are of one person.

It looks at all of them together, so the order in which they arrived does not matter.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from operator import eq
from typing import Any, TypeVar

from dicom_io.reading.demographics import Demographics
from dicom_io.reading.names import may_be_one_name, search_key
from worker.core.enums import IdentityDoubt

T = TypeVar("T")

# Names are compared in pairs. Among more than this, as under a placeholder ID, they must be equal.
_MAX_NAMES = 30


@dataclass(frozen=True)
class _Trait:
    """An attribute that tells people apart. A missing value agrees with every other."""

    value_of: Callable[[Demographics], Any]
    agree: Callable[[Any, Any], bool] = eq

    def values(self, people: Iterable[Demographics]) -> set[Any]:
        return set(filter(None, map(self.value_of, people)))

    def differs_among(self, people: Iterable[Demographics]) -> bool:
        return not all(self.agree(*pair) for pair in combinations(self.values(people), 2))


_BIRTH_DATE = _Trait(lambda who: who.birth_date)
_SEX = _Trait(lambda who: who.sex if who.sex in ("F", "M") else None)
_NAME = _Trait(lambda who: who.name if search_key(who.name) else None, may_be_one_name)
_TRAITS = (_BIRTH_DATE, _SEX, _NAME)


@dataclass(frozen=True)
class FiledObject:
    """One object under a patient ID, as the rule sees it."""

    number: int
    who: Demographics
    study_uid: str
    is_evidence: bool  # a tomogram in use. Any other object only follows those
    confirmed_in: int | None = None  # the patient record that an administrator has put it in
    was_unplaced: bool = False  # it stays so: the other person's scans may only have been removed


@dataclass
class Person:
    """The objects of one person, with the record that an administrator has confirmed, if any."""

    objects: list[FiledObject] = field(default_factory=list)
    record: int | None = None
    doubt: IdentityDoubt | None = None


def are_in_conflict(*people: Demographics) -> bool:
    """Whether the birth dates, the sexes or the names show that these are not all one person."""
    return any(trait.differs_among(people) for trait in _TRAITS)


def group_by_person(
    objects: Sequence[FiledObject], confirmed: Mapping[int, Collection[Demographics]]
) -> list[Person]:
    """Group the objects of one patient ID and issuer. People who are certain come first.

    `confirmed` holds, for each record in `objects`, what all its confirmed objects state, under
    any ID. A tomogram that could be of more than one person is set apart with its study.
    """
    by_record = {record: Person(record=record) for record in sorted(confirmed)}
    for each in objects:
        if each.confirmed_in:
            by_record[each.confirmed_in].objects.append(each)
    evidence = [each for each in objects if each.is_evidence]
    groups, unclear = _group(evidence)
    unclear += [each for group in groups for each in group if each.was_unplaced]
    unconfirmed, unplaced = list[Person](), list[FiledObject]()
    for group in filter(None, ([e for e in group if not e.was_unplaced] for group in groups)):
        records = _confirmed_for(group, objects) if confirmed else []
        if not records:
            unconfirmed.append(Person(group))
        for each in (e for e in group if records and not e.confirmed_in):
            fits = len(records) == 1 and _fits(each.who, confirmed[records[0]])
            (by_record[records[0]].objects if fits else unplaced).append(each)
    people = [*by_record.values(), *unconfirmed]
    scanned = [each for each in people if any(e.is_evidence for e in each.objects)]
    unclear = [each for each in unclear if not each.confirmed_in]
    if len(scanned) == 1 and not unplaced and _is_resolved(unclear, scanned[0], confirmed):
        scanned[0].objects += unclear
    else:
        unplaced += unclear
        for person in unconfirmed:
            person.doubt = IdentityDoubt.SHARED_ID
    by_study = _split_by(unplaced, lambda each: (each.study_uid or each.number, each.who))
    people += [Person(group, doubt=IdentityDoubt.UNPLACED) for group in by_study]
    return _add_companions(people, [e for e in objects if not (e.is_evidence or e.confirmed_in)])


def _group(objects: Sequence[FiledObject]) -> tuple[list[list[FiledObject]], list[FiledObject]]:
    """Return groups of objects that agree, and the objects that could belong to several groups.

    Where the objects disagree on a trait, one that lacks it could be anybody's.
    """
    stated = {each.who for each in objects}
    disputed = [trait for trait in _TRAITS if trait.differs_among(stated)]
    if not disputed:
        return [list(objects)] if objects else [], []
    complete = (who for who in stated if all(trait.value_of(who) for trait in disputed))
    exact = [trait for trait in disputed if trait is not _NAME]
    group_of: dict[Demographics, object] = {}
    for alike in _split_by(complete, lambda who: tuple(each.value_of(who) for each in exact)):
        for who in alike:
            if len(alike) > _MAX_NAMES:
                group_of[who] = who
            elif not are_in_conflict(*(same := [e for e in alike if not are_in_conflict(who, e)])):
                group_of[who] = frozenset(same)  # an initial that fits two given names is left out
    clear = (each for each in objects if each.who in group_of)
    unclear = [each for each in objects if each.who not in group_of]
    return _split_by(clear, lambda each: group_of[each.who]), unclear


def _confirmed_for(group: list[FiledObject], objects: Sequence[FiledObject]) -> list[int]:
    """Return the records in which tomograms like these are confirmed, or else other objects."""
    stated = {each.who for each in group}
    alike = [each for each in objects if each.confirmed_in and each.who in stated]
    chosen = [each for each in alike if each.is_evidence] or alike
    return sorted({each.confirmed_in for each in chosen if each.confirmed_in})


def _fits(who: Demographics, confirmed: Collection[Demographics]) -> bool:
    """Whether each value that `who` states agrees with one that was confirmed for a record.

    A record of several IDs takes no value that it lacks: another ID could bring a different one.
    """
    has_one_id = len({(each.patient_id, each.issuer) for each in confirmed}) == 1
    return all(
        any(trait.agree(value, each) for each in known) if known else has_one_id
        for trait in _TRAITS
        for known in [trait.values(confirmed)]
        for value in trait.values([who])
    )


def _is_resolved(
    unclear: list[FiledObject], only: Person, confirmed: Mapping[int, Collection[Demographics]]
) -> bool:
    """Whether the unclear objects are the only person's, as a merge has explained the dispute."""
    stated = {each.who for each in unclear}
    if not (stated and only.record):
        return not stated
    known = confirmed[only.record]
    is_explained = are_in_conflict(*known) and not are_in_conflict(*stated)
    return is_explained and all(_fits(each, known) for each in stated)


def _add_companions(people: list[Person], companions: list[FiledObject]) -> list[Person]:
    """Add each photograph, document or withdrawn scan to the person of its study's tomograms, or
    else to the only person that it fits. The rest form people of their own.
    """
    stated = [{each.who for each in person.objects} for person in people]
    in_study: dict[str, set[int]] = defaultdict(set)
    for k, person in enumerate(people):
        for each in person.objects:
            in_study[each.study_uid].add(k)
    left: list[FiledObject] = []
    for each in companions:
        candidates = in_study[each.study_uid] or (range(len(people)) if len(people) == 1 else ())
        fitting = [
            k for k in candidates if any(not are_in_conflict(each.who, e) for e in stated[k])
        ] or [k for k in range(len(people)) if each.who in stated[k]]
        (people[fitting[0]].objects if len(fitting) == 1 else left).append(each)
    groups, unclear = _group(left)
    return people + [Person(group) for group in groups + _split_by(unclear, lambda e: e.who)]


def _split_by(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    groups = defaultdict(list)
    for each in items:
        groups[key(each)].append(each)
    return list(groups.values())
