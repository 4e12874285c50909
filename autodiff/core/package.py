"""The package itself, for the few calls that go up the layers: a tensor calls operators, and a rule calls a mode."""

import sys
from typing import Any

# Its attributes are looked up at each call, when everything has been imported.
autodiff: Any = sys.modules["autodiff"]
