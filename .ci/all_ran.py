"""Fail if a test was skipped in one stage and passed in none. Give it the stages' JUnit reports."""

import sys
from xml.etree import ElementTree

passed, skipped = set(), set()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        module, name = case.get("classname"), case.get("name")
        if case.find("skipped") is None:
            passed |= {f"{module}.{name}", module}
        else:
            skipped.add(f"{module}.{name}" if module else name)  # Or a whole module.
if not passed or skipped - passed:
    sys.exit("These tests ran in no stage:\n" + "\n".join(sorted(skipped - passed)))
print(f"Each of the {len(skipped)} tests that a stage skipped has passed in another.")
