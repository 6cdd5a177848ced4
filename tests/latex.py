import shutil
import subprocess

import pytest


def typeset(table, scratch):
    """The text of a bare article that inputs this file, as pdfLaTeX sets it."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext on the PATH")
    shutil.copy(table, scratch / "input.tex")
    (scratch / "article.tex").write_text(r"\documentclass{article}\begin{document}\input{input}\end{document}")
    words = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "article.tex"]
    done = subprocess.run(words, cwd=scratch, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    return subprocess.check_output(["pdftotext", "-layout", "article.pdf", "-"], cwd=scratch).decode()
