"""Headless Chromium, for looking at a report as a reader would."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest


def chromium(scratch, *words):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={scratch / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    return subprocess.run([browser, *flags, *words], capture_output=True, timeout=120).stdout.decode()


PROBE = """<script>onload = () => {
  const seen = {};
  for (const frame of document.querySelectorAll('iframe')) {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    seen[frame.width] = {
      scales: Object.fromEntries(all('figure img').map(i => [i.parentNode.id, i.width / i.getAttribute('width')])),
      tables: Object.fromEntries(all('.card[id]').map(
        ({id}) => [id, all(`#${id} table`).filter(table => table.offsetWidth).map(table => table.innerText).join()])),
      scrolled: all('.scroll').filter(box => box.scrollWidth > box.clientWidth).map(box => box.closest('[id]').id),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      broken: all('img').filter(image => image.complete && !image.naturalWidth).length,
      bold: all('b').length,
      text: page.body.innerText};
  }
  document.body.textContent = JSON.stringify(seen);
}</script>"""


def on_screens(page, scratch):
    """What the page shows in windows of 390 and 1,280 pixels, by width."""
    frames = (f'<iframe src="{page.as_uri()}" width={width} height=30000></iframe>' for width in (390, 1280))
    (scratch / "probe.html").write_text(PROBE + "".join(frames))
    dom = chromium(scratch, "--allow-file-access-from-files", "--dump-dom", (scratch / "probe.html").as_uri())
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    return {int(width): layout for width, layout in seen.items()}


def printed_on_a4(page, scratch):
    """The page as a PDF file, without backgrounds, which is how browsers print unless they are told otherwise."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs Poppler's pdftotext and pdftoppm on the PATH")
    plain = "<style>@page { size: A4 } *, ::after { background: none !important }</style></head>"
    (scratch / "a4.html").write_text(page.read_text("utf-8").replace("</head>", plain), "utf-8")
    chromium(scratch, f"--print-to-pdf={scratch / 'a4.pdf'}", "--no-pdf-header-footer", (scratch / "a4.html").as_uri())
    return scratch / "a4.pdf"
