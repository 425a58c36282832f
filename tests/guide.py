"""The layer of docs/own-layers.md, as it is written there."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[1] / "docs" / "own-layers.md").read_text(encoding="utf-8")
LAYER, *_others = re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)
exec(LAYER)
