"""Comparing many samples, in several processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax

from tests.opinfo.samples import Outcome, compare, samples_of

SAMPLES_PER_JOB = 40


def outcome_of(entry, index):
    try:
        return compare(entry, index)
    except Exception as error:
        message = " ".join(str(error).split())[:300]
        return Outcome.DIFFERS, f"sample {index}: {type(error).__name__}: {message}"


def run_job(job):
    entry, indices = job
    outcomes = [outcome_of(entry, index) for index in indices]
    jax.clear_caches()  # Each program maps some memory, and a process may only have so many maps.
    return entry, outcomes


def jobs_for(entries):
    for entry in entries:
        indices = range(len(samples_of(entry)))
        for start in indices[::SAMPLES_PER_JOB]:
            yield entry, indices[start : start + SAMPLES_PER_JOB]


def run_all(entries, workers=None):
    """Yield each job's entry and outcomes, in the order of ``entries``."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(run_job, jobs_for(entries))
