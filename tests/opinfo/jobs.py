"""Comparing many samples, in several processes."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import jax

from tests.opinfo.samples import Outcome

SAMPLES_PER_JOB = 40


class Suite(NamedTuple):
    """The functions of a ``samples`` module."""

    samples_of: Callable
    compare: Callable


def outcome_of(suite, entry, index):
    try:
        return suite.compare(entry, index)
    except Exception as error:
        message = " ".join(str(error).split())[:300]
        return Outcome.DIFFERS, f"sample {index}: {type(error).__name__}: {message}"


def run_job(suite, job):
    entry, indices = job
    outcomes = [outcome_of(suite, entry, index) for index in indices]
    jax.clear_caches()  # Each program maps some memory, and a process may only have so many maps.
    return entry, outcomes


def jobs_for(suite, entries):
    for entry in entries:
        indices = range(len(suite.samples_of(entry)))
        for start in indices[::SAMPLES_PER_JOB]:
            yield entry, indices[start : start + SAMPLES_PER_JOB]


def run_all(suite, entries, workers=None):
    """Yield each job's entry and outcomes, in the order of ``entries``."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(partial(run_job, suite), jobs_for(suite, entries))
