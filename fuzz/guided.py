"""Runs one module of `fuzz.parsers` under atheris: `python -m fuzz.guided NAME RUNS SEED`.

Each has `seeds()`, which gives valid inputs, and `try_input`, which raises only for a bug of ours.
"""

import importlib
import logging
import sys
import tempfile
from pathlib import Path

import atheris
import structlog

FINDINGS = Path(__file__).parent.parent / "build" / "fuzz"


def main(name, runs, seed):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    with atheris.instrument_imports(include=["authz"], enable_loader_override=False):
        parser = importlib.import_module(f"fuzz.parsers.{name}")
    corpus, scratch = FINDINGS / f"{name}-corpus", FINDINGS / f"{name}-scratch"
    for directory in (corpus, scratch):
        directory.mkdir(parents=True, exist_ok=True)
    tempfile.tempdir = str(scratch)
    for number, content in enumerate(parser.seeds()):
        (corpus / f"seed-{number}").write_bytes(content)
    options = {"runs": runs, "seed": seed, "timeout": 10, "artifact_prefix": FINDINGS / f"{name}-"}
    flags = [f"-{flag}={value}" for flag, value in options.items()]
    atheris.Setup([name, *flags, "-verbosity=0", str(corpus)], parser.try_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
