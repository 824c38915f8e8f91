"""The HTML reports in Chromium, on a phone's screen and on a desktop's."""

import shutil

import numpy as np
import pandas as pd
import pytest

from stablefit._cli import main

sync_api = pytest.importorskip("playwright.sync_api")

SCRIPT = "<script>alert(1)</script>"
IMAGE = "<img src=missing.png onerror=alert(2)>"
TARGET = "</title><b>pay</b> &amp; $x$"
LEVEL = "<a href=javascript:alert(3)>north</a>"
LONG = "a_name_that_is_far_too_long_to_fit_on_one_line_of_the_screen_of_any_phone"
SHOWN = {  # each report, and text of the user's that it must show as it is
    "weights": [SCRIPT, IMAGE, LEVEL, LONG],
    "no_pairs": [SCRIPT],
    "balance": [SCRIPT, IMAGE, LEVEL, "group 1 versus group 0"],
    "drift": [SCRIPT, IMAGE],
    "gate": [SCRIPT, "The gate failed"],
    "diagnosis": [SCRIPT, IMAGE, TARGET, LEVEL],
}
OUR_TAGS = {"h1", "h2", "p", "div", "strong", "figure", "img", "footer"}
OUR_TAGS |= {"table", "tbody", "tr", "th", "td"}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("reports"), np.random.default_rng(0)
    rows = rng.normal(size=(600, 3)) + rng.normal(size=(600, 1))
    frame = pd.DataFrame(rows, columns=[SCRIPT, IMAGE, LONG])
    frame["site"] = rng.choice([LEVEL, "south"], 600)
    frame["treated"] = 1.0 * (rows[:, 0] + 3 * rng.normal(size=600) > 0)
    frame[TARGET] = rows[:, 1] + rng.normal(size=600)
    table, stuck, saved = folder / "rows.parquet", folder / "stuck.parquet", folder / "saved.sf"
    frame.to_parquet(table)
    frame.assign(**{SCRIPT: 0.5}).to_parquet(stuck)
    output = ["-o", folder / "out.parquet"]
    balance = ["--method", "balance", "--by", "treated", "--outcome", TARGET]
    commands = {
        "weights": ["reweight", table, *output, "--exclude", TARGET, "--save", saved],
        "no_pairs": ["reweight", table, *output, "--columns", SCRIPT],
        "balance": ["reweight", table, *output, *balance],
        "drift": ["apply", saved, table, *output],
        "gate": ["apply", saved, stuck, *output, "--fail-on-drift"],
        "diagnosis": ["diagnose", table, "--target", TARGET, "--environments", "site"],
    }
    for name, command in commands.items():
        status = main([*map(str, command), "--report", str(folder / f"{name}.html")])
        assert status == (3 if name == "gate" else 0)
    return folder


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, or else the one from `playwright install chromium`."""
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def phone(browser):
    with browser.new_page(viewport={"width": 360, "height": 740}, is_mobile=True) as page:
        yield page


@pytest.mark.parametrize("name", SHOWN)
def test_a_report_runs_nothing_fetches_nothing_and_shows_text_as_text(name, reports, browser):
    address, events, requests = (reports / f"{name}.html").as_uri(), [], []
    with browser.new_page(offline=True) as page:
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        text = page.inner_text("body")
        tags = page.eval_on_selector_all("body *", "all => all.map(each => each.localName)")
        widths = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
        title = page.title()
    assert events == [] and [url for url in requests if not url.startswith("data:")] == [address]
    assert [wanted for wanted in SHOWN[name] if wanted not in text] == []
    assert set(tags) <= OUR_TAGS and text.startswith(title)
    assert widths and all(widths)


@pytest.mark.parametrize("name", SHOWN)
def test_a_report_fits_a_phone_without_shrinking(name, reports, phone):
    phone.goto((reports / f"{name}.html").as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    assert phone.evaluate("visualViewport.scale") == 1
    scales = phone.eval_on_selector_all("img", "all => all.map(it => it.width / it.naturalWidth)")
    assert min(scales) > 1 / 3  # at 150 dots an inch, a label of 10 points is then 7 pixels high


def test_a_report_has_no_figure_of_pairs_if_there_are_none(reports, phone):
    phone.goto((reports / "no_pairs.html").as_uri())
    assert phone.locator("h2").all_inner_texts() == ["The distribution of the weights", "Input"]
