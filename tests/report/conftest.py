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
    with sync_playwright() as playwright:
        assert shutil.which("chromium"), "chromium is missing; scripts/test installs it"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
