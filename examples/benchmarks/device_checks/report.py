"""The results, on the screen and in report.json."""

import json
import time
from collections import Counter

FAULTS = ("wrong", "error", "crashed", "hung")  # The others: "ok", "skipped" and "out of memory".


class Report:
    def __init__(self, options):
        options.out.mkdir(parents=True, exist_ok=True)
        self.path, self.start = options.out / "report.json", time.monotonic()
        self.options, self.machine, self.results = vars(options), {}, []
        self.save()

    def describe(self, machine):
        if not self.machine:
            print(_in_a_line(machine), flush=True)
        self.machine = machine
        self.save()

    def add(self, section, name, status="ok", **figures):
        self.results.append({"section": section, "name": name, "status": status, **figures})
        print(f"{status:<7} {name:<54} {_in_a_line(figures)}", flush=True)
        self.save()

    def finish(self):
        """Repeat the faults, count the results, and return the exit status."""
        faults = [result for result in self.results if result["status"] in FAULTS]
        print(f"\n== {_in_a_line(self._totals())}; see {self.path}")
        for fault in faults:
            print("{status:<7} {section}: {name}".format(**fault))
        self.save(finished=True)
        return int(bool(faults))

    def save(self, finished=False):
        content = {
            "options": self.options,
            "machine": self.machine,
            "finished": finished,
            "seconds": round(time.monotonic() - self.start, 1),
            "totals": self._totals(),
            "results": self.results,
        }
        draft = self.path.with_suffix(".tmp")  # A reader never sees half a report.
        draft.write_text(json.dumps(content, indent=1, default=str) + "\n")
        draft.replace(self.path)

    def _totals(self):
        return Counter(result["status"] for result in self.results)


def _in_a_line(figures):
    return ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in figures.items()
    )
