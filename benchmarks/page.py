"""The CPU time that a search and a selection take on report pages, in headless Chromium."""

import argparse
import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

_ROUNDS = 60
_FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-ipc-flooding-protection
    --disable-smooth-scrolling --window-size=1440,1000
"""
_SPREAD_OF_NAMES = """
    const { nodes, graphs } = JSON.parse(document.getElementById("drawing").textContent);
    const at = (round) => nodes[Math.floor(((round * 0.618034) % 1) * nodes.length)];
    return Array.from({ length: arguments[0] }, (_, round) => at(round + 1))
        .map(({ name, graph }) => `${name}@${graphs[graph].name}`);
"""
_TYPE = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
_PAINTED = "requestAnimationFrame(() => setTimeout(arguments[0]))"


@contextmanager
def chromium() -> Iterator[webdriver.Chrome]:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*_FLAGS.split(), *(["--no-sandbox"] if is_root else [])]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        yield browser


def measure(browser: webdriver.Chrome, page: Path) -> dict[str, list[float]]:
    """Seconds for each round. The nodes are from all over both models, and nothing is reloaded."""
    browser.get(page.resolve().as_uri())
    browser.execute_cdp_cmd("Performance.enable", {})
    field = browser.find_element(By.ID, "search")

    def used() -> float:
        browser.execute_async_script(_PAINTED)
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "ProcessTime"))

    def timed(action: Callable[..., object], *arguments: object) -> float:
        started = used()
        action(*arguments)
        return used() - started

    seconds: dict[str, list[float]] = {"one letter": [], "whole name": [], "selection": []}
    for name in browser.execute_script(_SPREAD_OF_NAMES, _ROUNDS):
        seconds["one letter"].append(timed(browser.execute_script, _TYPE, field, "e"))
        seconds["whole name"].append(timed(browser.execute_script, _TYPE, field, name))
        seconds["selection"].append(timed(field.send_keys, "\n"))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path, metavar="REPORT.html")
    pages = parser.parse_args().pages
    print("| CPU seconds | median | slowest | slowest after fifty |\n| --- | --: | --: | --: |")
    with chromium() as browser:
        for page in pages:
            for action, seconds in measure(browser, page).items():
                figures = statistics.median(seconds), max(seconds), max(seconds[50:])
                print(f"| {page.stem}: {action} | {' | '.join(f'{x:.2f}' for x in figures)} |")


if __name__ == "__main__":
    main()
