"""What a person would see on a page, as Chromium has laid it out."""

import re
from contextlib import contextmanager

from harness import Background, wait_for
from prometheus_client.parser import text_string_to_metric_families

PHONE = 390

_TEXTS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), texts = [];
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement, range = document.createRange();
    range.selectNode(node);
    const box = range.getBoundingClientRect();
    if (!node.data.trim() || !box.width || getComputedStyle(parent).clipPath !== "none") continue;
    let left = 0, right = document.documentElement.clientWidth, paper = null;
    for (let each = parent; each; each = each.parentElement) {
      const style = getComputedStyle(each), edges = each.getBoundingClientRect();
      if (style.overflowX !== "visible" || each.matches(".card")) {
        [left, right] = [Math.max(left, edges.left), Math.min(right, edges.right)];
      }
      if (style.backgroundColor.startsWith("rgb(")) paper ??= style.backgroundColor;
    }
    const style = getComputedStyle(parent), isDrawn = parent instanceof SVGElement;
    texts.push({
      text: node.data, paper, ink: isDrawn ? style.fill : style.color, isMark: parent.matches(".mark"),
      size: parseFloat(style.fontSize) * (isDrawn ? parent.getScreenCTM().a : 1),
      isWhole: box.left >= left - 1 && box.right <= right + 1,
      box: isDrawn ? [box.left, box.top, box.right, box.bottom] : null,
    });
  }
  return texts;
}"""


def unreadable(page):
    """The texts that are cut off, tiny, drawn over each other, or below the contrast of WCAG's level AA."""
    texts = [each for each in page.evaluate(_TEXTS) if not each["isMark"]]
    assert len(texts) > 20
    drawn = [each for each in texts if each["box"]]
    return [
        *(f"cut off: {each['text']}" for each in texts if not each["isWhole"]),
        *(f"tiny: {each['text']}" for each in texts if each["size"] < 11),
        *(f"faint: {each['text']}" for each in texts if _contrast(each["ink"], each["paper"]) < 4.5),
        *(f"covered: {one['text']}" for at, one in enumerate(drawn) for other in drawn[:at] if _overlap(one, other)),
        *["the page scrolls sideways"] * page.evaluate("document.documentElement.scrollWidth > innerWidth"),
    ]


def _overlap(one, other):
    (left, top, right, bottom), (left_2, top_2, right_2, bottom_2) = one["box"], other["box"]
    return min(right, right_2) - max(left, left_2) > 1 and min(bottom, bottom_2) - max(top, top_2) > 1


def _contrast(*colours):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        red, green, blue = (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def rows_of(page, selector):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{selector} tbody tr").evaluate_all(cells)


def stage(page, title):
    return page.locator("#stages li").filter(has=page.locator("b", has_text=re.compile(rf"\b{title}$")))


def refreshed(page):
    """Returns once the page has shown a further answer of its server."""
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.url.endswith("jobs.json"))


def metrics_of(page, name):
    """The labels of the series that are not 0."""
    text = page.request.get(re.match(r"http://[^/]+", page.url)[0] + "/metrics").text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return [sample.labels for sample in samples if sample.name == f"shardjoin_{name}" and sample.value]


def address_of(command):
    return wait_for(lambda: re.search(r"Dashboard: (\S+)\n", command.log.read_text()), 240)[1]


@contextmanager
def dashboard(*flags):
    with Background("dashboard", "--port", 0, *flags) as command:
        yield address_of(command)


def running(script, *flags):
    return Background("run", script, "--runtime", "inline", *flags)
