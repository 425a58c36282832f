"""Fail if a test was skipped in one stage and passed in none. Give it the stages' JUnit reports."""

import sys
from xml.etree import ElementTree

passed, skipped = set(), set()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        module, name = case.get("classname"), case.get("name")
        if case.find("skipped") is None:
            passed |= {f"{module}.{name}", module}
        elif module:
            skipped.add(f"{module}.{name}")
        elif ".test_" in name:  # A whole module of tests.
            skipped.add(name)
if not passed or skipped - passed:
    sys.exit("These tests ran in no stage:\n" + "\n".join(sorted(skipped - passed)))
print(f"Each of the {len(skipped)} tests that a stage skipped has passed in another.")
