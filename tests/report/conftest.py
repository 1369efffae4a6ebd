import shutil

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    """Launches the system's Chromium, or else that in .venv. A snap could not read the pages."""
    path = shutil.which("chromium")
    if path and path.startswith("/snap/"):
        path = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAYWRIGHT_BROWSERS_PATH", "0")
        with sync_playwright() as playwright:
            yield playwright.chromium.launch(executable_path=path, args=FLAGS)
