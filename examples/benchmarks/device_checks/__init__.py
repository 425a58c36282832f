"""The parts of check_device.py.

A section is a module whose `items(bench)` yields pairs of a name and a function. The function
returns a dictionary of figures, with a "status" unless that is "ok".
"""
