import contextlib
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import psutil
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import sidelong
from sidelong.report.page import build_report
from support import (
    DIGITS,
    EMPTY,
    SIDELONG,
    TINY_RL,
    UNLOCK,
    alive,
    background,
    cli,
    free_port,
    train,
    wait_for,
)

HOSTILE = "=1+1 <script>document.title='x'</script> $a_{b$ 50% & | 'q'"


@contextlib.contextmanager
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync window-size=1400,1000"
    for flag in [
        *flags.split(),
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_rl_report_has_its_figures_and_shows_runs_that_never_passed(local_ray):
    sweep = {"method": ["scratch", "side-tuning"], "side.alpha": [0.5, "learned"]}
    results = train(
        TINY_RL | {"tasks": [EMPTY, UNLOCK], "seeds": 2, "sweep": sweep}, overrides={"evaluation.every": 200}
    ).results
    files = build_report(results)
    figures = {name.removesuffix(".png") for name in files if name.endswith(".png")}
    assert figures == {
        "heatmap",
        "heatmap-none",
        "learning",
        "alpha",
        "forgetting",
        "sweep-method",
        "sweep-side.alpha",
        "sample-complexity",
        "routing",
        "bytes",
    }
    assert b"0,2,never,never never" in files["sample-complexity.csv"]
    assert results.summary.query("metric == 'forward_transfer' and variant == 'method=scratch'")[
        "mean"
    ].tolist() == pytest.approx([0, 0, 0])


def test_several_runs_are_compared_on_one_self_contained_page():
    train(DIGITS | {"name": HOSTILE, "tasks": {"split": 2, "name": HOSTILE}, "steps": 2000, "seeds": 2}, "a")
    train(
        DIGITS | {"tasks": {"split": 2, "name": HOSTILE}, "steps": 2000, "seeds": 2, "method": "fine-tuning"},
        "b",
    )
    cli("report", "a", "b")
    assert pd.read_csv("report/improvement.csv")["probability of improvement"].tolist() == [1]
    assert next(Path("report").glob("1-*/heatmap.pdf")).read_bytes().startswith(b"%PDF")
    shutil.copy("report/index.html", "alone.html")
    with browser() as page:
        page.get(Path("alone.html").resolve().as_uri())
        assert page.find_element(By.TAG_NAME, "h1").text.startswith(HOSTILE)
        assert not page.find_elements(By.TAG_NAME, "script")
        widths = [image.get_property("naturalWidth") for image in page.find_elements(By.TAG_NAME, "img")]
        assert len(widths) > 6
        assert min(widths) > 500

        page.get(Path("report/index.html").resolve().as_uri())
        links = [link.get_dom_attribute("href") for link in page.find_elements(By.TAG_NAME, "a")]
        assert {Path(link).suffix for link in links} == {".png", ".pdf", ".csv", ".md", ".tex"}
        assert all(Path("report", unquote(link)).is_file() for link in links)
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        assert page.execute_script("return document.documentElement.scrollWidth") == phone["width"]
        assert page.execute_script("return [...document.images].every(i => i.width > 0.7 * i.naturalWidth)")


def test_the_ui_listens_on_loopback_and_its_address_opens_the_heatmap(local_ray):
    document = DIGITS | {"name": HOSTILE, "tasks": {"split": 2, "name": HOSTILE}, "steps": 500}
    summary = sidelong.run(document, quiet=True).summary
    average = summary.query("metric == 'average' and routing == 'inferred'")["mean"].item()
    with background([*SIDELONG, "ui", "--port", free_port()]) as ui:
        heatmap, ranking = wait_for(lambda: re.findall(r"http://\S+", Path("background.log").read_text()))
        family = ui.children(recursive=True)
        assert {
            c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN
        } == {"127.0.0.1"}
        with browser() as page:
            page.get(heatmap)
            wait_for(
                lambda: page.execute_script("return [...document.images].some(i => i.naturalWidth > 500)"),
                90,
            )
            page.get(ranking)
            shown = ("seed 0", "Sort: average/label-free", str(average)[:6])
            wait_for(
                lambda: all(text in page.execute_script("return document.body.innerText") for text in shown)
            )
        ui.terminate()
        wait_for(lambda: not alive(family))
