import json
import os
from pathlib import Path

import pytest


def require(present, what):
    """Skip on a laptop that lacks something. In CI that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def listed_in(index):
    """An index of the published agents, for parametrising; a placeholder when they are absent."""
    path = Path(os.environ.get("ROLLCAST_TEST_CHECKPOINTS", "absent"), index)
    return json.loads(path.read_text()) if path.is_file() else None
