import re
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs" / "extending.md"


def test_the_guide_runs(float32):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
