from dataclasses import replace

import pytest

from ai.errors import UserError
from ai.fshape.cohort import check_groups
from ai.phantom import make_phantom
from dicom_io.writing.phantom import as_tomogram
from tests.support.builders import photograph, save
from worker.cohort.measuring import measure_cohort
from worker.cohort.table import Entry, read_table


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cohort.csv").write_text(text, newline="")
        return read_table(tmp_path / "cohort.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,subject,label\neyes/a.dcm,p1,ms\nb.dcm,p2,healthy\n",
        "\ufeffOur cohort;;\r\n\r\nLabel;Path;Age;Subject\r\n"
        "MS;eyes\\a.dcm;3;P1\r\n;;;\r\nHealthy ;b.dcm;4;p2",
        'path,label,"Name,\nfirst",subject,visit\neyes/a.dcm,ms,A,p1,1\nb.dcm,healthy,B,p2,1',
        '"path"\t"subject"\t"label"\n"eyes/a.dcm"\t"p1"\t"ms"\n"b.dcm"\t"p2"\t"healthy"',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, tmp_path):
    assert read(text) == [
        Entry(tmp_path / "eyes/a.dcm", "p1", has_ms=True),
        Entry(tmp_path / "b.dcm", "p2", has_ms=False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,who\na,b", "needs a header row"),
        ("path,subject,label\na,p1,maybe", r"Line 2 .* 'maybe'"),
        ('path,subject,label,note\na,p1,ms,"poor\nb,p2,ms,', r"Line 2 .* quote"),
        ("path,subject,label\n\na", r"Line 3 .* needs a path and a subject"),
        ("path,subject,label\na,p1,ms\n./a,p2,ms", "a second time"),
    ],
)
def test_a_wrong_table_names_its_fault(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_too_few_people_or_one_in_both_groups_is_refused():
    with pytest.raises(UserError, match="0 usable healthy people and 9 with MS"):
        check_groups([(str(k), True) for k in range(9)])
    with pytest.raises(UserError, match="p1 is labelled both"):
        check_groups([("p1", True), ("p1", False)])


def test_strips_are_measured_and_each_exclusion_has_its_reason(segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr("ai.fshape.cohort.LEAST_PEOPLE", 1)
    volume = make_phantom((49, 256, 256)).volume
    strip = save(as_tomogram(replace(volume, bscans=volume.bscans[21:28])), tmp_path / "strip.dcm")
    entries = [Entry(strip, "a", has_ms=True), Entry(strip, "b", has_ms=False)]
    entries += [Entry(save(photograph(), tmp_path / "photo.dcm"), "c", has_ms=True)]
    entries += [Entry(tmp_path / "gone.dcm", "d", has_ms=True)]
    excluded = {}
    cohort = measure_cohort(entries, segmenter, excluded.__setitem__, symmetric=True)
    assert [eye.person for eye in cohort.eyes] == ["a", "b"]
    assert cohort.region.width_mm == 4.8
    assert 0.6 <= cohort.region.height_mm <= 0.9
    assert "Photography" in excluded[str(tmp_path / "photo.dcm")]
    assert "No such file" in excluded[str(tmp_path / "gone.dcm")]
