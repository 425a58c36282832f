"""A section's process: it lists the items, then runs each one that it is asked for."""

import faulthandler
import gc
import importlib
import time
import traceback
from contextlib import suppress

import torch

from device_checks.bench import Bench, Unavailable


def serve(section, options, pipe):
    try:
        bench = Bench(torch.device(options.device), options.data)
        items = dict(importlib.import_module(f"device_checks.{section}").items(bench))
        pipe.send({"machine": bench.describe(), "names": list(items)})
    except Exception as error:
        pipe.send(_failure(error))
        return
    gc.freeze()  # Or each collection below would walk through all that was imported.
    with suppress(EOFError, ConnectionError):
        while True:
            item, start = items[pipe.recv()], time.monotonic()
            faulthandler.dump_traceback_later(0.95 * options.patience)  # Where does it hang?
            result = _attempt(item)
            if fault := _clear_up(bench):
                result = fault | result | {"status": "crashed"}  # So this process is replaced.
            faulthandler.cancel_dump_traceback_later()
            pipe.send(result | {"seconds": round(time.monotonic() - start, 2)})


def _attempt(item):
    try:
        return item()
    except Unavailable as error:
        return {"status": "skipped", "reason": str(error)}
    except (torch.OutOfMemoryError, MemoryError):
        return {"status": "out of memory"}
    except Exception as error:
        return _failure(error)


def _clear_up(bench):
    """Free the item's memory. After an illegal access, this and every later call to CUDA fails."""
    gc.collect()
    try:
        bench.wait()
        torch.cuda.empty_cache()
    except RuntimeError as error:
        return _failure(error)


def _failure(error):
    return {"status": "error", "reason": repr(error), "traceback": traceback.format_exc()}
