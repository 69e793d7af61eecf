"""Give a cohort its scans from `analyze`: from a finished run, or by making one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ai.core.errors import UserError
from ai.core.findings import Findings
from ai.core.makes import make_of
from ai.fshape.eye_maps import EyeMaps
from ai.models.cards import SegmenterCard
from ai.reference.ranking import why_not_dry
from worker.core.enums import IdentityDoubt
from worker.offline.batch import FileBatch, find_inputs
from worker.offline.jobs import RunOptions
from worker.offline.manifest import Manifest, read_manifest
from worker.offline.run_folder import STATE, RunFolder
from worker.settings.model import ModelSettings, Settings

OnProgress = Callable[[int, int], None]  # takes how many scans are done, and how many there are


@dataclass(frozen=True)
class RunScan:
    """One scan of a run, whatever its outcome. `subject`, `group` and `make` may be empty.

    A strip, which `analyze` skips as less than a cube, has findings and maps here.
    """

    source: str
    subject: str
    group: str
    age: float | None
    make: str
    findings: Findings
    digest: str  # equal for two copies of a scan; empty unless it was segmented
    identity_doubt: IdentityDoubt | None
    _maps: Path

    def maps(self) -> EyeMaps | None:
        """Load the layer maps of a dry cube that passed quality. None for any other scan."""
        if self.findings.ring or not self.findings.thickness_um or why_not_dry(self.findings):
            return None
        with np.load(self._maps) as arrays:
            return EyeMaps.from_arrays(arrays)


def is_run(path: Path) -> bool:
    return (path / STATE).is_dir()


def scans_of(
    paths: Sequence[Path],
    manifest: Path | None,
    settings: Settings,
    work: Path,
    on_progress: OnProgress = lambda *_: None,
) -> list[RunScan]:
    """Return each scan's subject, group, age, make, findings and layer maps, in input order.

    If `paths` is one output folder of `analyze`, nothing is segmented and the inputs may be gone;
    a `manifest` then overrides the run's subjects, groups and ages. Otherwise `paths`, or with none
    all that the manifest lists, are analysed into the folder `work`. What an earlier run has done
    there is not repeated. Raise UserError for an unfinished run, or one of another segmenter.
    """
    models = settings.models
    table = read_manifest(manifest, [e for e in paths if e.is_dir()]) if manifest else Manifest()
    if len(paths) == 1 and is_run(paths[0]):
        return _read_run(RunFolder(paths[0]), table, models)
    paths = paths or list(dict.fromkeys(path for path, _ in table.rows))
    sources, folder = find_inputs(paths, table, work).sources, RunFolder(work)
    with folder.locked():
        options = RunOptions(models, time_limit_s=settings.worker.time_limit_s)
        batch = FileBatch(sources, table, folder, options)
        for done, _ in enumerate(batch.run(), 1):
            on_progress(done, batch.pending)
        batch.finish()
        return _read_run(folder, Manifest(), models)


def _read_run(folder: RunFolder, manifest: Manifest, models: ModelSettings) -> list[RunScan]:
    if not folder.is_finished:
        raise UserError(f"The run in {folder.out} is unfinished: give its `analyze` command again.")
    segmenter, scans = SegmenterCard.read(models.segmenter).sha256, []
    for scan, record in folder.results():
        findings = record.strip or record.findings
        if (used := findings.models) and used.segmenter_sha256 != segmenter:
            raise UserError(
                f"The run in {folder.out} was made with another segmenter than the settings name: "
                "give its `analyze` command again."
            )
        row = manifest.row_for(Path(scan.path), scan.number)
        found = RunScan(
            scan.source,
            row.subject or scan.subject,
            row.group or scan.group,
            row.age or scan.age,
            make_of(scan.device[0]),
            findings,
            record.digest,
            None if row.subject else scan.identity_doubt,
            folder.part(scan.key, "layers.npz"),
        )
        scans.append(found)
    return scans
