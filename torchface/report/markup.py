"""Users' text, kept as text in LaTeX and in Markdown."""

import html
import re
import unicodedata

from torchface.text import printable

_LATEX_SIGNS = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*`"},  # without braces, LaTeX would join these to a preceding \\, ! or ?
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "–": "{--}",
    "—": "{---}",
    "’": "'",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
_LATIN = "ßæÆœŒøØ×²³°µ"
# The commands for the accents in these letters, which are all that LaTeX's default fonts have.
_ACCENTS = {
    unicodedata.normalize("NFD", letter)[1]: command
    for letter, command in zip("àáâãāăȧäåőčç", "`'^~=u.\"rHvc", strict=True)
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.title() if letter.isupper() else name.lower()


# A formula in a name may use only these commands. The patterns below accept only formulas that are sure to compile, and
# that cannot make LaTeX run anything.
_SYMBOLS = [*map(_greek_command, _GREEK), *"varepsilon varphi ell infty times cdot pm leq geq approx to".split()]
_ATOM = rf"(?:[A-Za-z0-9+=<>().,/*| -]|\\(?:{'|'.join(_SYMBOLS)})(?![A-Za-z]))"
_GROUP = rf"(?:(?! ){_ATOM}|\{{{_ATOM}+\}})"
_TERM = rf"(?:(?! ){_ATOM}|\\(?:mathrm|mathit|mathbf|mathcal|sqrt)\{{{_ATOM}+\}})(?:_{_GROUP})?(?:\^{_GROUP})?"
_FORMULA = re.compile(rf"(\$(?=[^$]*\\)(?:{_TERM} *)+\$)")


def latex_text(text: object) -> str:
    """Escapes text so that any LaTeX engine can set it with no extra package.

    pdfLaTeX shows a character that its fonts lack by its code. A simple formula with a command in it, such as
    `$\\lambda = 0.1$`, is kept as mathematics. Any other dollar sign is text.
    """
    parts = _FORMULA.split(unicodedata.normalize("NFC", printable(text)))
    return "".join(part if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(text: str) -> str:
    # Braces keep two hyphens from joining as a dash.
    return "{}".join("".join(map(_latex_character, part)) for part in re.split("(?<=-)(?=-)", text))


def _latex_character(character: str) -> str:
    letter, accent = (parts := unicodedata.normalize("NFD", character))[0], parts[1:]
    if character in _LATEX_SIGNS or character.isascii() or character in _LATIN:
        return _LATEX_SIGNS.get(character, character)
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    if character in _GREEK:
        return f"$\\{_greek_command(character)}$"
    return f"{{\\ifdefined\\Umathchar {character}\\else U+{ord(character):04X}\\fi}}"


def markdown_text(text: object) -> str:
    """Escapes text for a Markdown table's cell or a line of its own. Web addresses do not turn into links."""
    return html.escape(re.sub(r"[\\`*_\[\]|~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text)), quote=False)
