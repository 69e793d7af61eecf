"""Mutate an input's attributes, which gets further into the reader than mutating its bytes."""

import re
from copy import deepcopy
from pathlib import Path
from random import Random
from struct import pack

from pydicom import uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.valuerep import STANDARD_VR

import dicom_io
from tests.fuzz.inputs import Target, join, split, try_decode
from tests.support.encoding import encode

_SOURCE = "".join(each.read_text() for each in sorted(Path(*dicom_io.__path__).rglob("*.py")))
_NAMES = re.findall(r"[A-Z][A-Za-z]+", _SOURCE) + [
    f"{kind}{part}" for kind in ("Acquisition", "Series", "Content") for part in ("Date", "Time")
]
TAGS = [*sorted({tag for name in _NAMES if (tag := tag_for_keyword(name))}), 0x04070010, 0x22011000]
_VRS = [*sorted(each.value for each in STANDARD_VR), "ZZ"]
_FORMATS = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "FL": "f", "FD": "d"}
_NUMBERS = [0, 1, -1, 2, 3, 7, 8, 12, 16, 32, 64, 255, 2048, 65535, 0.5, 0.004, 0.05, 0.25, 0.707]
_NUMBERS += [
    1e-9,
    1e-45,
    1e-320,
    1e9,
    3e38,
    -3e38,
    1e154,
    1e308,
    -1e308,
    float("inf"),
    float("nan"),
]
_WORDS = [
    "", " ", "\0", "R", "L", "OD", "B", "L\\F", "F\\R", "H\\L", "0,004\\0,05", "0.004,0.05", "1.0",
    "MONOCHROME1", "RGB", "YBR_FULL_422", "NONLINEAR", "DERIVED", "Zeiss", "CapeCod", "octopacs",
    "disc", "macula", "radial", "128282", "81016008", "ISO_IR 192", "ISO 2022 IR 87", "GB18030",
    "ISO_IR 13", "\x1b$B", "20260230", "00000000", "20260105246000", "2026.1.5", "²", "٣", "01",
    "9" * 5000, "a^b=c^d=e=f",
    "1.2", "1.3", uid.RawDataStorage, uid.OphthalmicTomographyImageStorage,
]  # fmt: skip


def mutate(data, max_size, seed, mutate_bytes):
    """Return a mutant of an input. `mutate_bytes(data, max_size)` is the fuzzer's own mutator."""
    random, (target, flags, payload) = Random(seed), split(data)
    is_data_set = target in (Target.SCAN, Target.NEIGHBOR, Target.MESSAGE)
    if random.random() < 0.05:
        flags = random.getrandbits(7) & random.getrandbits(7)
    if is_data_set and random.random() < 0.8 and (elements := try_decode(payload)):
        donors = list(_data_sets(try_decode(payload)))[1:]  # unchanged, or copies would snowball
        for _ in range(random.choice([1, 1, 2, 3])):
            _mutate_element(elements, random, donors, mutate_bytes)
        payload = encode(elements)
    else:
        payload = mutate_bytes(payload, max_size - 2)
    return join(target, flags, payload)[:max_size]


def _data_sets(elements):
    yield elements
    for _, _, value in elements:
        for each in value if isinstance(value, list) else ():
            yield from _data_sets(each)


def _mutate_element(elements, random, donors, mutate_bytes):
    """Change one attribute: in one place, or alike in every frame that has it."""
    data_sets = list(_data_sets(elements))
    if random.random() < 0.3 or not elements:
        tag = random.choice(TAGS)
        vr = "LO" if tag & 0x10000 else dictionary_VR(tag)[:2]
        vr = random.choice(_VRS) if random.random() < 0.3 else vr
        holder = random.choice([elements, random.choice(data_sets)])
        holder.append([tag, vr, _new_value(vr, random, donors)])
        holder.sort(key=lambda element: element[0])
        return
    tag = random.choice(sorted({element[0] for each in data_sets for element in each}))
    places = [(each, element) for each in data_sets for element in each if element[0] == tag]
    seed = random.random()
    for holder, element in places[:16] if random.random() < 0.5 else [random.choice(places)]:
        _change(holder, element, Random(seed), donors, mutate_bytes)


def _change(holder, element, random, donors, mutate_bytes):
    _, vr, value = element
    how = random.choice(["delete", "retype", "replace", "edit", "edit", "bytes"])
    if how == "delete":
        holder[:] = [each for each in holder if each is not element]
    elif how == "retype":
        element[1] = random.choice([*_VRS, "UN", "UN", "SQ"])
        if random.random() < 0.7:
            element[2] = _new_value(element[1], random, donors)
    elif how == "replace" or not value:
        element[2] = _new_value(vr, random, donors)
    elif isinstance(value, list):
        element[2] = deepcopy(random.choices(value, k=len(value) + random.choice([-1, 0, 1])))
    elif how == "bytes":
        element[2] = mutate_bytes(value, len(value) + 16)
    elif vr in _FORMATS:
        number = _pack(vr, random.choice(_NUMBERS))
        at = random.randrange(len(value)) // len(number) * len(number)
        element[2] = value[:at] + number + value[at + len(number) :]
    else:
        parts = value.split(b"\\")
        parts[random.randrange(len(parts))] = str(random.choice(_NUMBERS)).encode()
        element[2] = b"\\".join(parts)


def _new_value(vr, random, donors):
    if vr == "SQ":
        return [deepcopy(random.choice(donors or [[]])) for _ in range(random.randrange(3))]
    numbers = random.choices(_NUMBERS, k=random.choice([0, 1, 1, 1, 2, 3, 4, 6]))
    if vr in _FORMATS:
        return b"".join(_pack(vr, each) for each in numbers)
    if vr in ("DS", "IS") and random.random() < 0.6:
        return "\\".join(map(str, numbers)).encode()
    word = random.choice(_WORDS)
    return word.encode(random.choice(["utf-8", "latin-1"]), "replace")


def _pack(vr, number):
    if vr in ("FL", "FD"):
        return pack(f"<{_FORMATS[vr]}", number if vr == "FD" else max(min(number, 3e38), -3e38))
    size = 2 if vr in ("US", "SS") else 4
    return (int(number) % 256**size if abs(number) < 1e10 else 1).to_bytes(size, "little")
