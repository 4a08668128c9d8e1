"""Headless Chromium, which makes no call of its own."""

import os
import shutil

from selenium import webdriver

_QUIET = (
    "disable-gpu",
    "disable-quic",
    "no-first-run",
    "disable-background-networking",
    "disable-component-update",
    "disable-sync",
    "disable-dev-shm-usage",
)


def _binary():
    return shutil.which("chromium") or shutil.which("google-chrome")


def is_installed():
    return bool(_binary() and shutil.which("chromedriver"))


def chromium():
    if not is_installed():  # selenium would download them
        raise SystemExit("Install Chromium and chromedriver.")
    options = webdriver.ChromeOptions()
    options.binary_location = _binary()
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    # A click that comes while the page still scrolls would miss its button.
    for flag in (
        "headless",
        "disable-smooth-scrolling",
        *_QUIET,
        *(["no-sandbox"] if as_root else []),
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def resize(browser, width, height, scale=1):
    size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
