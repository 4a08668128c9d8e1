"""The HTML pages, in headless Chromium."""

import re

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait
from support.application import SHOP, shop_model, write_application
from support.browser import chromium, is_installed, resize
from support.endpoint import calls, says
from support.project import REPOSITORY
from support.results import make_result

from invary_ci.report.page import render_run_page
from invary_ci.results.report import Report
from invary_ci.results.result import ShownExchange
from invary_ci.run.conclude import conclude

HOSTILE = (
    "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\"><!--"
)


@pytest.fixture(scope="module")
def browser():
    if not is_installed():
        pytest.skip("Chromium and chromedriver are not installed")
    with chromium() as driver:
        yield driver
        assert driver.get_log("browser") == []  # where a blocked load or a script error would show


def every(browser, selector):
    return browser.find_elements("css selector", selector)


def wait_for(browser, condition):
    return WebDriverWait(browser, 20, poll_frequency=0.05).until(lambda _: condition())


def opened(browser):
    return wait_for(browser, lambda: every(browser, "dialog[open]"))[0].text


def texts(browser, selector):
    return [element.text for element in every(browser, selector)]


def found(browser, words):
    every(browser, "#find")[0].clear()
    every(browser, "#find")[0].send_keys(words)
    return len(every(browser, ".cell"))


def test_a_regression_opens_by_keyboard_and_hostile_text_stays_text(project, endpoint, browser):
    server = endpoint(lambda _: calls({"location": "a"}))
    project.providers(p=server)
    project.contract({name: {"input": name} for name in ("fine", "broke")}, samples=1)
    project.record_and_accept()
    server.respond = lambda seen: calls(HOSTILE if seen.text == "broke" else {"location": "a"})
    server.served_model = HOSTILE
    project.run("--mode", "live", "--html", "r.html")
    browser.get((project.root / "r.html").as_uri())
    assert "1 regression" in every(browser, "h1")[0].text
    every(browser, ".cell")[1].send_keys(Keys.ARROW_UP)
    browser.switch_to.active_element.send_keys(Keys.ENTER)
    detail = opened(browser)
    for words in ("valid_json", "before:", "user\nbroke", "Raw reply", HOSTILE):
        assert words in detail
    browser.switch_to.active_element.send_keys(Keys.ESCAPE)
    wait_for(browser, lambda: not every(browser, "dialog[open]"))
    assert browser.switch_to.active_element.text.startswith("REGRESSED")
    every(browser, "[value=regressed]")[0].send_keys(Keys.SPACE)
    assert len(every(browser, ".cell")) == 1
    assert (browser.title, every(browser, "img")) == ("Invary: fail", [])
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_ten_thousand_results_are_drawn_a_page_at_a_time_and_in_dark_mode(tmp_path, browser):
    common = {
        "suite": "s",
        "variant": "plain",
        "status": "pass",
        "passed": 1,
        "samples": 1,
        "file": "s.yaml",
        "line": 1,
    }
    traffic = ShownExchange("q" * 5000, "a" * 5000)
    results = [
        make_result(case=f"c{n // 4}", provider=f"p{n % 4}", traffic=traffic, **common)
        for n in range(10_000)
    ]
    page = tmp_path / "r.html"
    page.write_text(render_run_page(conclude(Report(mode="live", results=results))), "utf-8")
    assert page.stat().st_size < 20_000_000
    browser.get(page.as_uri())
    assert len(every(browser, ".cell")) == 400
    assert len(every(browser, ".cell:not([tabindex='-1'])")) == 1
    every(browser, "#find")[0].send_keys("c2499")
    assert every(browser, "#count")[0].text == "4 of 10,000"
    backgrounds = []
    for scheme in ("light", "dark"):
        browser.execute_cdp_cmd(
            "Emulation.setEmulatedMedia",
            {"features": [{"name": "prefers-color-scheme", "value": scheme}]},
        )
        backgrounds.append(every(browser, "body")[0].value_of_css_property("background-color"))
    assert backgrounds == ["rgba(245, 246, 249, 1)", "rgba(13, 17, 23, 1)"]


def test_an_episodes_timeline_marks_the_injection(project, browser):
    project.invary(
        "run",
        "-C",
        REPOSITORY,
        "refunds",
        "triage",
        "--case",
        "lost-reply",
        "--case",
        "crash",
        "--html",
        "r.html",
    )
    browser.get((project.root / "r.html").as_uri())
    assert re.search(r"UTC.*took \d", texts(browser, ".about")[0], re.DOTALL)
    every(browser, ".suite summary")[0].click()
    assert "kind of edit" in wait_for(browser, lambda: texts(browser, ".suite .tables"))[0]
    every(browser, "#find")[0].send_keys("lost-reply")
    every(browser, ".cell")[0].click()
    assert "Ledger after" in opened(browser)
    assert "refund" in every(browser, ".ledgers")[0].text
    assert len(every(browser, ".timeline .injected")) == 1
    assert "committed" in every(browser, ".timeline")[0].text
    browser.get((project.root / "r.html").as_uri())
    every(browser, "[value=known]")[0].click()
    rows = texts(browser, ".grid tbody tr")
    assert len(rows) == 2 and "base" in rows[0] and "FLIP" in rows[1]
    assert texts(browser, ".edit .differs")[:2] == ["HE", "APP"]
    browser.refresh()
    assert texts(browser, ".grid tbody tr") == rows


def test_merged_shards_keep_their_traffic_and_a_search_reaches_it(project, endpoint, browser):
    project.providers(p=endpoint(lambda _: calls({"location": "故障", "unit": 5})))
    cases = {"a": {"input": "北京的天气"}, "b": {"input": "other"}}
    project.contract(cases, samples=1, stream=True, params={"seed": 2**63 - 1})
    for shard in "12":
        project.invary("run", "--mode", "live", "--shard", f"{shard}/2", "--json", f"{shard}.json")
    project.invary("merge", "1.json", "2.json", "--html", "r.html")
    browser.get((project.root / "r.html").as_uri())
    every_result = len(every(browser, ".cell"))
    assert [found(browser, words) for words in ("北京", "故障", "nowhere")] == [
        every_result / 2,
        every_result,
        0,
    ]
    assert "No result matches" in every(browser, "#grids")[0].text
    every(browser, "#find")[0].send_keys("\b" * len("nowhere"))
    every(browser, "main li a")[0].click()
    detail = opened(browser)
    assert "seed=9223372036854775807" in detail and 'get_weather({"location": "故障"' in detail
    browser.refresh()
    assert opened(browser) == detail


def test_an_application_shows_what_it_returned_and_each_request(project, endpoint, browser):
    suite = "{kind: contract, app: {python: 'shop:handle'}, samples: 1, cases: {a: {input: b}}}"
    write_application(project, endpoint(shop_model), SHOP, suite)
    project.run("--mode", "live", "--html", "r.html")
    browser.get((project.root / "r.html").as_uri())
    assert texts(browser, ".grid thead th") == ["case", "p"]
    assert [found(browser, words) for words in ("repaid", "refunded", "Topic:")] == [0, 1, 1]
    every(browser, ".cell")[0].click()
    detail = opened(browser)
    assert "Your code returned\nbilling: refunded 1250" in detail and "Request 1" in detail


def test_a_comparison_is_filtered_and_stepped_through_on_a_phone(project, endpoint, browser):
    reply = (
        '{"id": 9223372036854775807, "note": "a \\"quoted\\", {long} one", "tags": [], "ok": %s}'
    )
    sound = endpoint(lambda _: says(reply % "true"))
    broken = endpoint(lambda seen: says(reply % ("true" if seen.text == "fine" else "false")))
    project.providers(a=sound, b=broken)
    cases = {name: {"input": name, "assert": {"contains": "true"}} for name in ("fine", "broke")}
    project.write("suites/s.yaml", {"kind": "contract", "cases": cases})
    project.invary("compare", "a", "b", "--mode=live", "--samples=6", "--html=c.html")
    resize(browser, 360, 640)
    browser.get("about:blank")
    browser.get((project.root / "c.html").as_uri())
    assert texts(browser, "#statuses button") == ["2 all", "1 broken", "1 pass alike"]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360

    every(browser, "#findings a")[0].click()
    assert "s / broke / plain @ b" in opened(browser)
    assert texts(browser, "dialog pre")[0] == (
        '{\n  "id": 9223372036854775807,\n  "note": "a \\"quoted\\", {long} one",\n'
        '  "tags": [],\n  "ok": false\n}'
    )
    browser.switch_to.active_element.send_keys(Keys.PAGE_DOWN)
    wait_for(browser, lambda: every(browser, "#detail-body")[0].get_property("scrollTop"))
    every(browser, "dialog .body .copy")[0].click()
    browser.switch_to.active_element.send_keys(Keys.ARROW_RIGHT)
    assert "s / fine / plain @ a" in opened(browser)
    every(browser, "#close")[0].click()
    wait_for(browser, lambda: "#" not in browser.current_url)
    every(browser, "#find")[0].send_keys(Keys.CONTROL, "v")
    assert every(browser, "#find")[0].get_property("value") == reply % "false"
    browser.back()
    assert browser.current_url == "about:blank"
    resize(browser, 1280, 720)


def test_a_filter_keeps_only_failing_cells_and_a_search_finds_every_failure(tmp_path, browser):
    row = {"suite": "s", "case": "c", "variant": "plain", "file": "s.yaml", "line": 1, "samples": 1}
    results = [
        make_result(provider="p", status="pass", passed=1, **row),
        make_result(provider="q", status="fail", passed=0, change="known", **row),
        make_result(provider="r", status="pass", passed=1, change="changed", **row),
    ]
    page = tmp_path / "r.html"
    page.write_text(render_run_page(conclude(Report(mode="live", results=results))), "utf-8")
    browser.get(page.as_uri())
    every(browser, "[value='changed,known']")[0].click()
    assert texts(browser, ".grid thead th") == ["case", "q", "r"]
    every(browser, "#statuses button")[0].click()
    assert found(browser, "fail") == 2
