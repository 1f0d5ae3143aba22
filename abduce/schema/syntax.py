"""Parsing the text syntax of a hypothesis, as in `borders(Germany) except ^currency(Euro)`."""

import json
import re
from typing import Any, NamedTuple, NoReturn

from pydantic_core import PydanticCustomError

from abduce.schema.limits import MAX_TREE_DEPTH, MAX_TREE_NODES

_TOKEN = re.compile(r'\s*+(?:(?P<quoted>"(?:[^"\\]++|\\.)*+")|(?P<word>[^\s()&|!^",]++)|(?P<sign>.)|(?P<end>\Z))', re.S)
_KEYWORD_BY_SYMBOL = {"&": "and", "|": "or", "!": "not"}
_KEYWORDS = ("and", "or", "not", "except")
_BOUNDS_BY_OPERATOR = {">=": ("gte",), "<=": ("lte",), ">": ("gt",), "<": ("lt",), "=": ("gte", "lte")}
_COMPARISON = re.compile("|".join(_BOUNDS_BY_OPERATOR))
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_USAGE_BY_FUNCTION = {"below": "below(X, relation)", "count": "count(path(), condition) > 3"}
_USAGE_BY_FUNCTION |= {name: f"{name}(relation, path(), condition) > 3" for name in ("sum", "min", "max")}
_NAME, _END = "a name", "the end"  # token types, which also appear in error messages
_EXCERPT_RADIUS = 30  # characters on each side of an error

_Tree = dict[str, Any]


class _Token(NamedTuple):
    """A token. Its `type` is `_NAME`, `_END`, a keyword or a punctuation character."""

    type: str
    text: str
    position: int


def parse_hypothesis(text: str) -> _Tree:
    """Parse `text` into the JSON form of a tree. A syntax error raises a ValueError that gives its position."""
    parser = _Parser(text)
    tree = parser.parse_union(0)
    parser.expect_token(_END)
    return tree


class _Parser:
    """A recursive-descent parser of `text`, with one token of lookahead. `depth` counts the enclosing operators."""

    def __init__(self, text: str) -> None:
        self._text, self._node_count = text, 0
        self._matches = _TOKEN.finditer(text)
        self._previous = self._next = self._read_token()

    def parse_union(self, depth: int) -> _Tree:
        """Parse one or more intersections that are joined by `or`."""
        branches = [self._parse_intersection(depth)]
        while self._accept_token("or"):
            branches.append(self._parse_intersection(depth))
        return branches[0] if len(branches) == 1 else self._create_node(op="or", of=branches)

    def _parse_intersection(self, depth: int) -> _Tree:
        """Parse one or more operands that are joined by `and` or `except`."""
        included, excluded = [self._parse_operand(depth)], []
        while operator := self._accept_token("and") or self._accept_token("except"):
            if operator.type == "and":
                included.append(self._parse_operand(depth))
            else:
                excluded.append(self._create_node(op="not", of=self._parse_operand(depth)))
        # Negated operands go first, as in the patterns, so that a rendered tree parses back to the same tree.
        return included[0] if len(included + excluded) == 1 else self._create_node(op="and", of=excluded + included)

    def _parse_operand(self, depth: int) -> _Tree:
        """Parse a negation, a parenthesized expression, an entity, a comparison, a projection or a function call."""
        if depth > 2 * MAX_TREE_DEPTH:
            self._raise_error(f"a hypothesis is at most {MAX_TREE_DEPTH} deep")
        if self._accept_token("not"):
            return self._create_node(op="not", of=self._parse_operand(depth + 1))
        if self._next.type == "(":
            return self._parse_parenthesized(depth)
        inverse = bool(self._accept_token("^"))
        name = self.expect_token(_NAME)
        if not inverse and self._next.type != "(":
            if bounds := self._parse_bounds():
                return self._create_node(
                    op="project", relation=name.text, inverse=True, of=self._create_node(op="range", **bounds)
                )
            return self._create_node(op="entity", id=name.text)
        if not inverse and name.text.lower() in _USAGE_BY_FUNCTION:
            return self._parse_call(name, depth)
        return self._create_node(op="project", relation=name.text, inverse=inverse, of=self._parse_parenthesized(depth))

    def _parse_call(self, name: _Token, depth: int) -> _Tree:
        """Parse the arguments and bounds of the function `name`: `below` or an aggregate.

        With one argument and no comparison, it is a projection along a relation that has the same name.
        """
        self.expect_token("(")
        arguments = [self._create_node(op="any") if self._next.type == ")" else self.parse_union(depth + 1)]
        while self._accept_token(","):
            arguments.append(self.parse_union(depth + 1))
        self.expect_token(")")
        op, bounds = name.text.lower(), self._parse_bounds()
        if len(arguments) == 1 and not bounds:
            return self._create_node(op="project", relation=name.text, inverse=False, of=arguments[0])
        if op == "below":
            if bounds or any(argument["op"] != "entity" for argument in arguments[1:]):
                self._raise_error(f"write it as `{_USAGE_BY_FUNCTION[op]}`", name.position)
            return self._create_node(op=op, relations=[argument["id"] for argument in arguments[1:]], of=arguments[0])
        value_relation = {} if op == "count" else {"relation": arguments.pop(0).get("id")}
        chain, condition, *extra_arguments = arguments + [{"op": "any"}] * (2 - len(arguments))
        path = []
        while chain["op"] == "project":
            path.append({"relation": chain["relation"], "inverse": chain["inverse"]})
            chain = chain["of"]
        if extra_arguments or chain["op"] != "any" or not bounds or not value_relation.get("relation", path):
            self._raise_error(
                f"write it as `{_USAGE_BY_FUNCTION[op]}`. The path ends in `()`, and the condition is optional",
                name.position,
            )
        return self._create_node(op=op, **value_relation, path=path, of=condition, **bounds)

    def _parse_bounds(self) -> dict[str, float | str]:
        """Parse any comparisons, such as `> 3 <= 7`, into the fields `gt`, `gte`, `lt` and `lte`."""
        bounds: dict[str, float | str] = {}
        while self._next.type == _NAME and (operator := _COMPARISON.match(self._text, self._next.position)):
            token = self.expect_token(_NAME)
            if not (text := token.text[len(operator[0]) :]) and self._next.type != _NAME:
                self._raise_error("expected a number or a date")
            text = text or self.expect_token(_NAME).text
            if not bounds.keys().isdisjoint(_BOUNDS_BY_OPERATOR[operator[0]]):
                self._raise_error("this bound is given twice", token.position)
            bounds |= dict.fromkeys(_BOUNDS_BY_OPERATOR[operator[0]], float(text) if _NUMBER.fullmatch(text) else text)
        return bounds

    def _parse_parenthesized(self, depth: int) -> _Tree:
        """Parse an expression in parentheses. Empty parentheses mean any entity."""
        self.expect_token("(")
        tree = self._create_node(op="any") if self._next.type == ")" else self.parse_union(depth + 1)
        self.expect_token(")")
        return tree

    def _create_node(self, **fields: object) -> _Tree:
        """Return a node with `fields`, and count it against `MAX_TREE_NODES`."""
        self._node_count += 1
        if self._node_count > MAX_TREE_NODES:
            self._raise_error(f"a hypothesis has at most {MAX_TREE_NODES} nodes")
        return fields

    def expect_token(self, token_type: str) -> _Token:
        """Consume and return the next token, which must be of `token_type`."""
        return self._accept_token(token_type) or self._raise_error(self._describe_mismatch(token_type))

    def _describe_mismatch(self, token_type: str) -> str:
        """Describe the likeliest reason why the next token is not of `token_type`."""
        token = self._next
        if token.type == '"':
            return "this quote is never closed"
        if _COMPARISON.match(self._text, token.position):
            return "a comparison follows a relation's name, as in `age > 45`, or count, sum, min or max"
        if self._previous.type == _NAME and token.type in (_NAME, ",") and token is not self._previous:
            return "put a name with a space or a comma in double quotes, or join two with `and` or `or`"
        expected = {")": "`and`, `or`, `except` or `)`", _END: "`and`, `or` or `except`", "(": "`(`"}.get(
            token_type, token_type
        )
        return f"expected {expected}, but found {token.type if token.type in (_NAME, _END) else f'`{token.text}`'}"

    def _accept_token(self, token_type: str) -> _Token | None:
        """Consume and return the next token if it is of `token_type`. Otherwise return None."""
        if self._next.type != token_type:
            return None
        self._previous = self._next
        if token_type != _END:
            self._next = self._read_token()
        return self._previous

    def _read_token(self) -> _Token:
        """Scan the next token from the text."""
        match = next(self._matches)
        group = match.lastgroup or "end"
        text, position = match[group], match.start(group)
        if group == "quoted":
            try:
                return _Token(_NAME, json.loads(text, strict=False), position)
            except ValueError:
                self._raise_error("in a quoted name, write a backslash as `\\\\`", position)
        if group == "word":
            return _Token(text.lower() if text.lower() in _KEYWORDS else _NAME, text, position)
        return _Token(_END if group == "end" else _KEYWORD_BY_SYMBOL.get(text, text), text, position)

    def _raise_error(self, reason: str, position: int | None = None) -> NoReturn:
        """Raise a syntax error with `reason` and an excerpt around `position`, by default that of the next token."""
        position = self._next.position if position is None else position
        start, end = position - _EXCERPT_RADIUS, position + _EXCERPT_RADIUS
        before, after = self._text[max(0, start) : position], self._text[position:end]
        excerpt = f"{'…' * (start > 0)}{before}▶{after}{'…' * (end < len(self._text))}"
        message = f"at character {position + 1}, {reason}: {excerpt}".encode(errors="replace").decode()
        raise PydanticCustomError("syntax", "{message}", {"position": position, "message": message})
