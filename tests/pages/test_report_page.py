"""The report of `tune`, in a browser."""

import pytest
from advice.jobs import event, script, write
from pages.looks import PHONE, rows_of, unreadable
from playwright.sync_api import expect
from service.ads import succeed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The bound is 10 s, and clicks take up to 11 s. The fewer seconds, the more clicks."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder := tmp_path_factory.mktemp("report"))
        delays_s = [seconds for seconds in range(12) for _ in range(14 - seconds)]
        shown = [event(f"r{n}", n * 100) for n in range(20_000)] + [event("<img src=x>" + "w" * 70, 0)] * 900
        write(i=shown, c=[event(f"r{n}", n * 100 + delays_s[n // 5 % 102] * 1000) for n in range(0, 20_000, 5)])
        (folder / "job.sql").write_text(script())
        succeed("tune", "job.sql", "--html", "report.html")
    return (folder / "report.html").as_uri()


@pytest.mark.parametrize(
    ("width", "scheme"), [(PHONE, "light"), (PHONE, "dark"), (768, "light"), (1000, "dark"), (1400, "light")]
)
def test_every_figure_and_mark_is_readable_and_bars_keep_their_scale(report, visit, width, scheme):
    page = visit(report, width, color_scheme=scheme)
    assert unreadable(page) == []
    expect(page.get_by_text("present bound", exact=True)).to_be_visible()
    pairs = [int(row[1].replace(",", "")) for row in rows_of(page, "table.bars:first-of-type")]
    edges = "bars => bars.map(bar => bar.getBoundingClientRect()).map(box => [box.width, box.right])"
    widths, rights = zip(*page.locator("table.bars").first.locator("rect").evaluate_all(edges), strict=True)
    assert len(set(pairs)) > 3 and max(widths) > 200 and max(rights) <= width
    assert [each / max(widths) for each in widths] == pytest.approx([each / max(pairs) for each in pairs], abs=0.01)


def test_each_curve_marks_the_present_and_the_recommended_bound(report, visit):
    page = visit(report, PHONE)
    expect(page.get_by_text("use 15 s.")).to_be_visible()
    curves = page.locator("figure").all()
    assert len(curves) == 2
    for curve in curves:
        for name, bound in {"present": "10 s", "recommended": "15 s"}.items():
            expect(curve.get_by_text(f"{name}: {bound}")).to_be_visible()
            point = curve.locator("circle").filter(has=page.locator(f"title:text-matches('^{bound}:')"))
            assert curve.locator(f".{name} circle").get_attribute("cx") == point.get_attribute("cx")


def test_the_sql_can_be_copied_by_keyboard(report, visit):
    page = visit(report)
    for key in ("Tab", "ControlOrMeta+a", "ControlOrMeta+c"):
        page.keyboard.press(key)
    expect(page.get_by_role("textbox", name="SQL for the join at job.sql:4")).to_be_focused()
    page.goto("data:text/html,<textarea></textarea>")
    page.get_by_role("textbox").press("ControlOrMeta+v")
    expect(page.get_by_role("textbox")).to_have_value("c.ts BETWEEN i.ts AND i.ts + INTERVAL '15' SECOND")
