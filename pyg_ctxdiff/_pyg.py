"""Importing PyG without the warning that its own use of `torch.jit.script` sets off."""

import importlib
import warnings

# `catch_warnings` would also throw away the filters that torch and SymPy add as they are imported.
warnings.filterwarnings("ignore", "`torch.jit.script` is", module="torch.jit")
_ours = warnings.filters[0]
try:
    importlib.import_module("torch_geometric")
finally:
    warnings.filters.remove(_ours)  # type: ignore[attr-defined]
