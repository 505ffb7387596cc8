"""Jinja's sandbox, with this package's filters and operators."""

from collections.abc import MutableMapping
from decimal import Decimal
from typing import Any

from jinja2 import BaseLoader, Undefined, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from activities.admission.rendering import formats, stock_filters
from activities.admission.rendering.operators import SIGNS, calculate, compare
from activities.admission.rendering.values import Missing, Unreadable, to_decimal


class _Compiler(CodeGenerator):
    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        """Jinja has a hook for arithmetic, but none for comparisons."""
        self.write("environment.compare_chain(")
        self.visit(node.expr, frame)
        for operand in node.ops:
            self.write(f", ({operand.op!r}, ")
            self.visit(operand.expr, frame)
            self.write(")")
        self.write(")")

    def _text_or_arithmetic(self, node: nodes.BinExpr, frame: Frame) -> None:
        """With text from the template itself, as in `"0" * 3`, the author means text."""
        if not _has_literal_text(node):
            getattr(super(), f"visit_{type(node).__name__}")(node, frame)
            return
        self.write("(")
        self.visit(node.left, frame)
        self.write(f" {node.operator} ")
        self.visit(node.right, frame)
        self.write(")")

    visit_Add = visit_Mul = _text_or_arithmetic


class Environment(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler
    intercepted_binops = SIGNS
    intercepted_unops = frozenset("+-")

    def __init__(self, loader: BaseLoader, *, escape: bool, watch: bool) -> None:
        super().__init__(
            loader=loader,
            undefined=Missing,
            autoescape=escape,
            auto_reload=watch,
            finalize=_printable,
        )
        self.filters.update(stock_filters.FILTERS | formats.FILTERS)
        self.tests.update(stock_filters.TESTS)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if (result := calculate(operator, left, right)) is NotImplemented:
            return super().call_binop(context, operator, left, right)
        return result

    def call_unop(self, context: Context, operator: str, arg: Any) -> Any:
        number = to_decimal(arg) if isinstance(arg, str) else arg
        return super().call_unop(context, operator, number)

    def compare_chain(self, left: Any, *comparisons: tuple[str, Any]) -> bool:
        for name, right in comparisons:
            if not compare(name, left, right):
                return False
            left = right
        return True

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        # Jinja's own ChainMap takes longer to copy than a short template takes to render.
        return {**self.globals, **(d or {})}


def _has_literal_text(node: nodes.Expr) -> bool:
    if isinstance(node, nodes.Add | nodes.Mul):
        return _has_literal_text(node.left) or _has_literal_text(node.right)
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def _printable(value: Any) -> Any:
    if isinstance(value, str | Undefined):
        return value
    if value is None:
        raise Unreadable(value, "would print as None")
    if callable(value):
        raise Unreadable(value, "is a method. For a key such as items, write order['items']")
    return f"{value:f}" if isinstance(value, Decimal) else value
