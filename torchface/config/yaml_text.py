"""YAML as people type it, within limits. It builds only plain values, and never runs code."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from torchface.errors import UserError

MAX_BYTES = 1 << 17
MAX_VALUES = 100_000
MAX_DEPTH = 40

_ESCAPE = re.compile(r'\\(["\\/]|u[0-9a-fA-F]{4}|x[0-9A-F]{2}|U[0-9A-F]{8})')


class _Loader(yaml.SafeLoader):
    """Reads plain values as YAML 1.2 does. So 1e-3 is a number, while `no` and 010 stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def fetch_more_tokens(self) -> None:
        if max(self.flow_level, len(self.indents)) > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested deeper than the limit of {MAX_DEPTH}")
        super().fetch_more_tokens()

    def scan_flow_scalar(self, style: str) -> Any:
        """Reads a quoted Windows path as it was typed. YAML would take its backslashes for escapes."""
        length = 1
        while self.peek(length) not in '"\0\r\n':
            length += 1
        text, start = self.prefix(length)[1:], self.get_mark()
        if style != '"' or self.peek(length) != '"' or "\\" not in _ESCAPE.sub("", text).removesuffix("\\"):
            return super().scan_flow_scalar(style)
        self.forward(length + 1)
        return yaml.ScalarToken(text, False, start, self.get_mark(), style)

    def construct_document(self, node: yaml.Node) -> Any:
        _measure(node, [MAX_VALUES], 0)
        return super().construct_document(node)


for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"(?:{_pattern})$"), None)


def _measure(node: yaml.Node, budget: list[int], depth: int) -> None:
    """Walks the document as its aliases would expand it, and refuses repeated keys."""
    budget[0] -= 1
    if budget[0] < 0 or depth > MAX_DEPTH:
        raise yaml.YAMLError(f"with its aliases it is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: a key should be a name")
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: the key {key.value} is repeated; keep one")
            seen.add(key.value)
            _measure(value, budget, depth + 1)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _measure(item, budget, depth + 1)


def parse(text: bytes | str, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise UserError(f"{origin} is over the limit of {MAX_BYTES >> 10} KB for a config.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{origin} is not valid YAML: {line}{error.problem}.") from None
    except yaml.reader.ReaderError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # the last three from explicit tags
        raise UserError(f"{origin} cannot be used: {error}.") from None


def read(path: Path) -> Any:
    with path.open("rb") as file:
        return parse(file.read(MAX_BYTES + 1), str(path))


class _Dumper(yaml.SafeDumper):
    # No short escapes such as \n, which the reader would take for part of a Windows path.
    ESCAPE_REPLACEMENTS: ClassVar[dict[str, str]] = {'"': '"', "\\": "\\"}  # type: ignore[misc]

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
# Text is quoted if either this reader or a YAML 1.1 one would take it for something else.
for _tag, _regexp in _Loader.yaml_implicit_resolvers[None]:
    _Dumper.add_implicit_resolver(_tag, _regexp, list("+-.0123456789"))


def dump(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
