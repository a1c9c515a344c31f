import re

import pytest

import cacheplan
from cacheplan.simulations.reports.audit_page import audit_page

START = 1_780_304_400  # 2026-06-01, 09:00 UTC
SHOWN = """() => {
    const chart = document.getElementById("timeline");
    return {
        name: document.getElementById("conversations").value,
        calls: chart.data[0].width.reduce((sum, width) => sum + Math.ceil(width), 0),
        misses: chart.data.find(series => series.name == "miss: expired").x,
        marked: (chart.layout.shapes ?? []).map(line => line.x0),
    };
}"""


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """Forty conversations. `c7` has 9 calls and misses at the last, and so on; `long` misses at call 1,234."""
    rows = ["session,project,time,model,prompt_tokens,cached_tokens,completion_tokens"]
    shapes = {f"c{number}": (number + 2, number + 2, 20_000 + number) for number in range(39)}
    for name, (calls, missed, tokens) in (shapes | {"long": (1500, 1234, 90_000)}).items():
        for call in range(1, calls + 1):
            at, read = START + call + 2 * 86_400 * (call >= missed), tokens * (call not in (1, missed))
            rows.append(f"{name},{'shop' if name == 'long' else 'blog'},{at},gpt-5.4,{tokens},{read},10")
    rows.append(f"other,blog,{START},house-model,100,0,0")
    (path := tmp_path_factory.mktemp("logs") / "usage.csv").write_text("\n".join(rows))
    return cacheplan.audit(path, workers=1)


def test_every_listed_miss_leads_to_its_call_and_the_menu_and_the_chart_agree_after_back(audit, show, tmp_path):
    tab = show(audit_page(audit))
    assert tab.locator("td a").count() == len(audit.misses) == 40
    tab.get_by_text("Show 30 more rows").click()
    for place, name, calls, missed in [(0, "long", 1500, 1234), (39, "c0", 2, 2)]:
        link = tab.locator("td a").nth(place)
        link.click()
        tab.get_by_text(f"Call {missed:,}: miss: expired. It cost $").first.wait_for()
        assert tab.evaluate(SHOWN) == {"name": f"usage:{name}", "calls": calls, "misses": [missed], "marked": [missed]}
        assert 0 < tab.locator("#timeline").bounding_box()["y"] < 400
        tab.go_back()
        tab.wait_for_function("() => !document.getElementById('picked').textContent")
        assert 0 < link.bounding_box()["y"] < 800

    tab.select_option("#conversations", "usage:c30")
    (elsewhere := tmp_path / "elsewhere.html").write_text("Another page")
    tab.goto(elsewhere.as_uri())
    tab.go_back()
    assert tab.evaluate(SHOWN) == {"name": "usage:c30", "calls": 32, "misses": [32], "marked": []}


def test_on_a_phone_the_period_the_days_and_the_projects_show_and_a_swipe_scrolls(audit, show):
    tab = show(audit_page(audit), phone=True, address="#conversation=1")
    assert "house-model" in tab.inner_text(".warnings")
    assert "2026-06-01" in tab.inner_text("h1 + p")
    days, projects = (tab.locator("section", has_text=f"Bill by {by}").locator(".chart") for by in ("day", "project"))
    bars = days.evaluate("chart => chart.data[0]")
    assert (bars["x"], sum(bars["y"])) == (["2026-06-01", "2026-06-03"], pytest.approx(audit.cost_usd))
    assert f"${audit.by('project')[0].cost_usd:.2f} shop" in projects.text_content()
    assert tab.evaluate("document.documentElement.scrollWidth") == 390

    view = "[scrollY, document.getElementById('timeline').layout.xaxis.range]"
    (top, calls), plot = tab.evaluate(view), tab.locator("#timeline .nsewdrag").bounding_box()
    touches = tab.context.new_cdp_session(tab)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        finger = {"x": plot["x"] + 40 + 10 * step, "y": plot["y"] + 20 + 30 * step}
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    tab.wait_for_function("top => scrollY < top - 50", arg=top, timeout=5000)
    assert tab.evaluate(view)[1] == calls


def test_our_backticks_become_code_and_a_logs_stay_text():
    row = {"session": "run `ls` now", "model": "gpt-5.4", "prompt_tokens": 90_000, "cached_tokens": 0, "out": 1}
    rows = [row | {"time": START}, row | {"time": START + 9000}, row | {"session": "b", "model": "house-model"}]
    body = re.sub(r"(?s)<script.*?</script>", "", audit_page(cacheplan.audit(rows)).html())
    assert "<code>cacheplan.wrap()</code>" in body and "<code>models</code>" in body
    assert set(re.findall("`.*?`", body)) == {"`ls`"}
