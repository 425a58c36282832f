"""Run each section in a process of its own, against the clock. This process never imports torch."""

import faulthandler
import multiprocessing
import time
from contextlib import contextmanager

from device_checks.report import Report

# Most informative first. A section gets its share of the time that the earlier ones have left.
SHARES = {"labels": 6, "layers": 10, "timings": 3, "counts": 1}


def run(options):
    """Return the exit status."""
    report = Report(options)
    limit = report.start + 60 * options.minutes - 2  # The last seconds are for clearing up.
    sections = [section for section in SHARES if section in options.sections]
    for number, section in enumerate(sections):
        now = time.monotonic()
        seconds = (limit - now) * SHARES[section] / sum(map(SHARES.get, sections[number:]))
        print(f"\n== {section}, for up to {max(seconds, 0):.0f} s", flush=True)
        _run_section(section, options, report, now + seconds, limit)
    return report.finish()


def _run_section(section, options, report, end, limit):
    """Start no item after `end`, and stop any at `limit`. Replace a process that is lost."""
    names = None
    while names != [] and time.monotonic() < end:
        with _worker(section, options) as pipe:
            answer = _receive(pipe, options.patience, limit)
            if "status" in answer:
                report.add(section, "the section's start", **answer)
                if names is None:
                    return
                break
            report.describe(answer["machine"])
            if names is None:
                names = [n for n in answer["names"] if any(text in n for text in options.only)]
                if not names:
                    report.add(section, "all items", "skipped", reason="--only matches none")
            while names and time.monotonic() < end:
                name = names.pop(0)
                result = _receive(pipe, options.patience, limit, after_sending=name)
                report.add(section, name, **result)
                if result.get("status") in ("crashed", "hung"):
                    break
    for name in ["all items"] if names is None else names:
        report.add(section, name, "skipped", reason="no time was left")


def _receive(pipe, patience, limit, after_sending=None):
    """The worker's answer, or a result that says why there is none."""
    wait = max(min(patience, limit - time.monotonic()), 0)
    try:
        if after_sending:
            pipe.send(after_sending)
        if pipe.poll(wait):
            return pipe.recv()
    except (EOFError, OSError):
        return {"status": "crashed", "reason": "its process ended; see the standard error"}
    status = "hung" if wait == patience else "skipped"
    return {"status": status, "reason": f"stopped after {wait:.0f} s with no answer"}


@contextmanager
def _worker(section, options):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(section, options, theirs))
    process.start()
    theirs.close()  # So that the pipe ends with the process.
    try:
        yield ours
    finally:
        ours.close()  # An idle worker takes this as the sign to end.
        process.join(0.5)
        process.kill()
        process.join(5)


def _serve(section, options, pipe):
    faulthandler.enable()
    from device_checks import worker

    worker.serve(section, options, pipe)
