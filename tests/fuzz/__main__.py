"""Fuzz the reader and the listener's guards with atheris: `python -m tests.fuzz FOLDER`.

FOLDER keeps the corpus from run to run, and one input for each different finding. Name such a file
in place of the folder to run it alone. Options such as -max_total_time=3600 go to libFuzzer.
"""

import logging
import resource
import sys
import traceback
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

# An input that takes more time or memory than this ends the run, and is saved as a finding.
LIMITS = ["-timeout=20", "-rss_limit_mb=2048", "-max_len=8192"]
MAX_DATA_BYTES = 3 << 30


def fuzz(folder, scratch, options):
    import atheris

    for library in ("highdicom", "eyepy.io.he"):  # or they are instrumented too
        import_module(library)
    # pynetdicom's branches guide the inputs that reach the guards through it.
    with atheris.instrument_imports(include=["dicom_io", "pynetdicom"]):
        from tests.fuzz.harness import Harness
    from tests.fuzz.mutation import mutate
    from tests.fuzz.seeds import seeds

    corpus, findings, harness = folder / "corpus", folder / "findings", Harness(scratch)
    for each in (corpus, findings):
        each.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        try:
            harness.run(data)
        except Exception as error:
            save_finding(findings, data, error)

    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES,) * 2)
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={findings}/", *LIMITS, *options]
    atheris.Setup(arguments, run, custom_mutator=lambda *given: mutate(*given, atheris.Mutate))
    atheris.Fuzz()


def save_finding(findings, data, error):
    """Keep the first input that raises this type of exception at this line of the project."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [each for each in frames if "site-packages" not in each.filename][-1]
    place = sha256(f"{ours.name} {ours.line}".encode()).hexdigest()[:8]
    if not (path := findings / f"{type(error).__name__}-{ours.name}-{place}").exists():
        path.write_bytes(data)
        print(f"Finding: {path}", file=sys.stderr)


def main(path, *options):
    with TemporaryDirectory() as scratch:
        if Path(path).is_file():
            from tests.fuzz.harness import Harness

            Harness(Path(scratch)).run(Path(path).read_bytes())
        else:
            fuzz(Path(path), Path(scratch), options)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
