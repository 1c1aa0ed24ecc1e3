"""Writes a module's `.pyi` from the signatures that pybind11 and nanobind put in docstrings."""

from __future__ import annotations

import ast
import builtins
import contextlib
import enum
import functools
import importlib
import inspect
import keyword
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_ANY = "typing.Any"
# Each module has these, and so does each class.
_IMPLICIT = {"__new__", "__init_subclass__", "__module__", "__dict__", "__weakref__", "__doc__"}
# A type that has no Python name is given as C++ spells it, as in `std::array<int, 2ul>`.
_CPP_TYPE = re.compile(r"(?:\w+::)+\w+(?:<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>(?:::\w+)?)?")
# A default may be any `repr`, as in `<Colour.red: 0>`.
_REPR = re.compile(r"= <[^<>]*>")


class Stub(ast.NodeTransformer):
    """As a transformer, it rewrites an annotation to use only names that the stub has."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.imports = module, {"typing"}

    def text(self) -> str:
        body = list(self.members(self.module))
        # The bindings decide what overlaps or overrides what, and the stub must say as they do.
        heading = '# mypy: disable-error-code="overload-overlap, overload-cannot-match, override"'
        imports = [f"import {it}" for it in sorted(self.imports)]
        return "\n".join([heading, *imports, "", *body, ""])

    def members(self, owner: Any) -> Iterator[str]:
        for name, value in vars(owner).items():
            is_special = name.startswith("__") and name.endswith("__") and name not in _IMPLICIT
            if not name.isidentifier() or keyword.iskeyword(name):
                continue
            if name.startswith("_") and not (is_special and _is_function(value)):
                continue
            if inspect.isclass(value):
                yield from self.of_class(name, value)
            elif isinstance(owner, enum.EnumMeta):
                yield from [f"{name} = ..."] * isinstance(value, owner)
            elif isinstance(value, property):
                yield from self.of_property(name, value)
            elif _is_function(value):
                yield from self.of_function(name, value, inspect.isclass(owner))
            else:
                kind = _ANY if inspect.ismodule(value) else self.type_name(type(value))
                yield f"{name}: {f'typing.ClassVar[{kind}]' if inspect.isclass(owner) else kind}"

    def of_class(self, name: str, cls: type) -> Iterator[str]:
        bases = {self.type_name(it): None for it in cls.__bases__}.keys() - {_ANY, "object"}
        yield f"class {name}({', '.join(sorted(bases))}):" if bases else f"class {name}:"
        yield from (f"    {line}" for line in list(self.members(cls)) or ["..."])

    def of_property(self, name: str, value: property) -> Iterator[str]:
        found = next(self.signatures(value.fget), None)
        kind = ast.unparse(found.returns) if found and found.returns else _ANY
        if value.fset:
            yield f"{name}: {kind}"
        else:
            yield from ("@property", f"def {name}(self) -> {kind}: ...")

    def of_function(self, name: str, value: Any, is_in_class: bool) -> Iterator[str]:
        is_static = isinstance(value, staticmethod) or type(value).__name__ == "nb_func"
        found: list[ast.FunctionDef | None] = [*self.signatures(getattr(value, "__func__", value))]
        for it in found or [None]:
            yield from ["@typing.overload"] * (len(found) > 1)
            yield from ["@staticmethod"] * (is_in_class and is_static)
            own = "self, " * (is_in_class and not is_static)
            arguments = ast.unparse(it.args) if it else f"{own}*args: {_ANY}, **kwargs: {_ANY}"
            result = ast.unparse(it.returns) if it and it.returns else _ANY
            yield f"def {name}({arguments}) -> {'None' if name == '__init__' else result}: ..."

    def signatures(self, function: Any) -> Iterator[ast.FunctionDef]:
        """One for each overload, or none at all if one of them cannot be read."""
        doc = getattr(function, "__doc__", None) or ""
        lines = [it[0].removeprefix("def ") for it in getattr(function, "__nb_signature__", ())]
        if not lines:
            overloads = re.findall(r"^\d+\. (\w+\(.*)", doc, re.MULTILINE)
            lines = overloads if "\nOverloaded function.\n" in doc else doc.splitlines()[:1]
        found = []
        for line in lines:
            if not re.match(r"\w*\(", line):
                return
            # nanobind writes a default as a backslash and its number.
            line = re.sub(r"= \\=?\d+", "= ...", _REPR.sub("= ...", _CPP_TYPE.sub(_ANY, line)))
            try:
                (node,) = ast.parse(f"def f({line.partition('(')[2]}: ...").body
            except (SyntaxError, ValueError):
                return
            assert isinstance(node, ast.FunctionDef)
            node.args.defaults = [ast.Constant(...) for _ in node.args.defaults]
            node.args.kw_defaults = [it and ast.Constant(...) for it in node.args.kw_defaults]
            found.append(self.visit(node))
        yield from found

    def visit_arg(self, node: ast.arg) -> ast.AST:
        if node.arg == "self":
            return ast.arg("self")
        node.annotation = node.annotation or ast.parse(_ANY, mode="eval").body
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        kind = ast.unparse(node.value)
        if kind.endswith("Annotated") and isinstance(node.slice, ast.Tuple):
            first: ast.AST = self.visit(node.slice.elts[0])
            return first
        if kind.endswith("Literal"):
            return ast.Subscript(ast.parse("typing.Literal", mode="eval").body, node.slice)
        self.generic_visit(node)
        return node.value if ast.unparse(node.value) == _ANY else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        """nanobind puts a type that has no Python name in quotes."""
        return ast.parse(_ANY, mode="eval").body if isinstance(node.value, str) else node

    def visit_Name(self, node: ast.expr) -> ast.AST:
        return ast.parse(self.known(ast.unparse(node)), mode="eval").body

    visit_Attribute = visit_Name

    def type_name(self, cls: type) -> str:
        return self.known(f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins."))

    def known(self, name: str) -> str:
        """The name as the stub can write it, with its module imported."""
        # A module that is loaded again may have had a number before its name.
        own = re.sub(rf"^(_\d+\.)?{re.escape(self.module.__name__)}\.", "", name)
        if _has(self.module if own != name else builtins, own):
            return own
        home, _, rest = name.rpartition(".")
        if home in ("typing", "collections.abc") or home.partition(".")[0] in sys.modules:
            with contextlib.suppress(ImportError):
                if _has(importlib.import_module(home), rest) and not home.endswith("_builtins"):
                    self.imports.add(home)
                    return name
        return _ANY


def _has(owner: object, path: str) -> bool:
    try:
        functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        return False
    return True


def _is_function(value: object) -> bool:
    return inspect.isroutine(value) or type(value).__name__ in ("nb_func", "nb_method")
