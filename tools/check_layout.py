"""Checks the layout of the source tree. Usage: python tools/check_layout.py [ROOT]

1. The modules of a crate do not import each other in a cycle, and neither do its folders.
2. A source folder holds at most 12 source files.
3. The engine names torch only in src/framework/.
4. Only the toolchain's src/family/ looks at which family a compiler belongs to.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

MAX_FILES = 12
SOURCE_SUFFIXES = {".rs", ".py", ".pyi"}
FRAMEWORK_FOLDER = "crates/ferrule-engine/src/framework"
FAMILY_FOLDER = "crates/ferrule-toolchain/src/family"

TOKEN = re.compile(
    r"""//[^\n]* | /\*
      | [bc]?r(\#*)".*?"\1 | [bc]?"(?:\\.|[^"\\])*"  # strings
      | b?'(?:\\.[^']*|[^'\\])' | '\w+               # characters and lifetimes
      | \w+ | :: | \.\. | \S""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
TEST_ONLY = re.compile(r"cfg\((all\(([^()]*,)?)?test[,)]")
DEFINING_WORDS = {"fn", "struct", "enum", "union", "trait", "type", "const", "static"}
ITEM_WORDS = DEFINING_WORDS | {"mod", "use", "impl", "let"}

RustPath = tuple[str, ...]


class Token(NamedTuple):
    text: str
    line: int


def tokenize(source: str) -> deque[Token]:
    """Splits Rust source into tokens, without its comments. A string is one token."""
    tokens: deque[Token] = deque()
    position, line = 0, 1
    while match := TOKEN.search(source, position):
        line += source.count("\n", position, match.start())
        position = match.end()
        if match[0] == "/*":
            depth = 1
            while depth and (mark := COMMENT_MARK.search(source, position)):
                depth += 1 if mark[0] == "/*" else -1
                position = mark.end()
        elif not match[0].startswith("//"):
            tokens.append(Token(match[0], line))
        line += source.count("\n", match.start(), position)
    return tokens


def peek(tokens: deque[Token], ahead: int = 0) -> str:
    return tokens[ahead].text if ahead < len(tokens) else ""


def take_group(tokens: deque[Token]) -> deque[Token]:
    """Removes a bracketed group from the front of `tokens`, and returns what is inside it."""
    tokens.popleft()
    inside: deque[Token] = deque()
    depth = 1
    while tokens:
        token = tokens.popleft()
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if not depth:
            break
        inside.append(token)
    return inside


def skip_item(tokens: deque[Token]) -> None:
    """Removes the item, statement or field at the front of `tokens`."""
    ends_at_comma = True
    while tokens and (text := peek(tokens)) not in (")", "]", "}"):
        ends_at_comma &= text not in ITEM_WORDS
        if text in ("(", "[", "{"):
            take_group(tokens)
        else:
            tokens.popleft()
        if text in (";", "{") or (text == "," and ends_at_comma):
            return


def take_use_tree(tokens: deque[Token], path: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
    """Removes a `use` tree, and yields each name that it binds (or `*`) with its path."""
    while tokens and (text := peek(tokens)) not in (",", ";", "as"):
        if text == "{":
            group = take_group(tokens)
            while group:
                yield from take_use_tree(group, path)
                if group:
                    group.popleft()
            return
        tokens.popleft()
        if text == "*":
            yield text, path
            return
        if text != "::" and not (text == "self" and path):
            path += (text,)
    if peek(tokens) == "as":
        tokens.popleft()
        yield tokens.popleft().text, path
    elif path:
        yield path[-1], path


class Mention(NamedTuple):
    """A path that a module's code or one of its private `use` lines spells out."""

    path: RustPath
    file: Path
    line: int
    in_use: bool


@dataclass(eq=False)
class Module:
    """A module outside `#[cfg(test)]`. `file_module` names the module whose file holds it."""

    parent: Module | None
    file_module: RustPath
    file: Path
    children: dict[str, Module] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    aliases: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def read_file(module: Module, file: Path) -> None:
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    read_code(module, tokenize(file.read_text(encoding="utf-8")), file, folder)


def read_code(module: Module, tokens: deque[Token], file: Path, folder: Path) -> None:
    """Fills in `module` from its code. The files of its child modules are in `folder`."""
    previous, depth = "", 0
    path_attributes: list[str] = []
    while tokens:
        text, line = tokens.popleft()
        if text == "#" and peek(tokens) == "[":
            attribute = "".join(token.text for token in take_group(tokens))
            if TEST_ONLY.match(attribute):
                skip_item(tokens)
            else:
                path_attributes += re.findall(r'\bpath="([^"]*)"', attribute)
        elif text == "pub" and peek(tokens) == "(":
            take_group(tokens)
        elif text == "mod" and peek(tokens, 1) == "{":
            name = tokens.popleft().text
            child = module.children.setdefault(name, Module(module, module.file_module, file))
            read_code(child, take_group(tokens), file, folder / name)
        elif text == "mod" and peek(tokens, 1) == ";":
            name = tokens.popleft().text
            files = [file.parent / path for path in path_attributes]
            files += [folder / f"{name}.rs", folder / name / "mod.rs"]
            path_attributes = []
            for found in filter(Path.is_file, files):
                child = Module(module, (*module.file_module, name), found)
                read_file(module.children.setdefault(name, child), found)
        elif text == "use" and peek(tokens) != "<":
            for name, path in take_use_tree(tokens):
                if name == "*":
                    module.globs.append(path)
                else:
                    module.aliases[name] = path
                if previous != "pub":
                    module.mentions.append(Mention(path, file, line, in_use=True))
        elif previous in DEFINING_WORDS and text.isidentifier() and text not in DEFINING_WORDS:
            if depth == 0:
                module.defined.add(text)
        elif text.isidentifier() and previous not in (".", "::") and peek(tokens) != ":":
            path = (text,)
            while peek(tokens) == "::" and peek(tokens, 1).isidentifier():
                tokens.popleft()
                path += (tokens.popleft().text,)
            module.mentions.append(Mention(path, file, line, in_use=False))
        depth += (text == "{") - (text == "}")
        previous = text


class Target(NamedTuple):
    """What a path names: `module` itself, or an item that it defines."""

    module: Module
    is_item: bool


Lookups = frozenset[tuple[Module, str]]


def resolve(module: Module, path: RustPath, pending: Lookups = frozenset()) -> Target | None:
    """Follows `path` from `module`. None if it leads out of the crate or names a local."""
    for index, name in enumerate(path):
        if name == "crate":
            while module.parent:
                module = module.parent
        elif name == "super":
            module = module.parent or module
        elif name in module.children and index < len(path) - 1:
            module = module.children[name]
        elif name != "self":
            target = look_up(module, name, pending)
            if target is None:
                # A macro may define the name, if no `use` accounts for it.
                return Target(module, True) if index and name not in module.aliases else None
            if target.is_item:
                return target
            module = target.module
    return Target(module, False)


def look_up(module: Module, name: str, pending: Lookups) -> Target | None:
    """Finds what `name` means in `module`. `pending` stops globs that include each other."""
    if (module, name) in pending:
        return None
    pending |= {(module, name)}
    if name in module.defined:
        return Target(module, True)
    if name in module.aliases:
        return resolve(module, module.aliases[name], pending)
    if name in module.children:
        return Target(module.children[name], False)
    for glob in module.globs:
        source = resolve(module, glob, pending)
        if source and not source.is_item and (found := look_up(source.module, name, pending)):
            return found
    return None


class Edge(NamedTuple):
    mention: Mention
    defined_in: Path


Graph = dict[str, dict[str, Edge]]


def import_graphs(crate: Module) -> dict[RustPath, Graph]:
    """For each folder, the imports between the files and subfolders directly in it.

    A cycle between files always shows up in the graph of the deepest folder that holds them all.
    """
    modules = {module.file_module: module for module in reversed(list(crate.walk()))}
    folders = {path[:-1] for path in modules if path}

    def entry(path: RustPath, level: int) -> str:
        if len(path) > level and path[: level + 1] in folders:
            return f"{path[level]}/"
        return modules[path].file.name

    graphs: dict[RustPath, Graph] = defaultdict(lambda: defaultdict(dict))
    for module in crate.walk():
        for mention in module.mentions:
            target = resolve(module, mention.path)
            # In code, a bare word that matches a module's name is a variable.
            if target is None or not (target.is_item or mention.in_use):
                continue
            source, sink = module.file_module, target.module.file_module
            if source == sink:
                continue
            level = 0
            while source[: level + 1] == sink[: level + 1]:
                level += 1
            edges = graphs[source[:level]][entry(source, level)]
            edges.setdefault(entry(sink, level), Edge(mention, target.module.file))
    return graphs


def shortest_cycle(graph: Graph, start: str) -> list[str] | None:
    routes = deque([[start]])
    seen = set()
    while routes:
        route = routes.popleft()
        for node in sorted(graph.get(route[-1], ())):
            if node == start:
                return [*route, start]
            if node not in seen:
                seen.add(node)
                routes.append([*route, node])
    return None


def shown(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def import_cycles(root: Path) -> Iterator[str]:
    for top in sorted([*root.glob("crates/*/src/lib.rs"), *root.glob("crates/*/src/main.rs")]):
        crate = Module(None, (), top)
        read_file(crate, top)
        for folder, graph in sorted(import_graphs(crate).items()):
            reported = set()
            for start in sorted(graph):
                cycle = shortest_cycle(graph, start)
                if cycle is None or frozenset(cycle) in reported:
                    continue
                reported.add(frozenset(cycle))
                where = shown(top.parent.joinpath(*folder), root)
                lines = [f"import cycle in {where}: {' -> '.join(cycle)}"]
                for source, sink in zip(cycle, cycle[1:]):
                    mention, defined_in = graph[source][sink]
                    lines.append(
                        f"  {shown(mention.file, root)}:{mention.line} imports "
                        f"{'::'.join(mention.path)} from {shown(defined_in, root)}"
                    )
                yield "\n".join(lines)


def full_folders(root: Path) -> Iterator[str]:
    folders = defaultdict(list)
    for file in sorted([*root.glob("crates/*/src/**/*"), *root.glob("python/ferrule/**/*")]):
        if file.suffix in SOURCE_SUFFIXES:
            folders[file.parent].append(file.name)
    for folder, names in folders.items():
        if len(names) > MAX_FILES:
            yield (
                f"{shown(folder, root)} holds {len(names)} source files, and the limit is "
                f"{MAX_FILES}. Group some in a subfolder:\n  {', '.join(names)}"
            )


def matches_outside(root: Path, files: Iterable[Path], pattern: str, folder: str) -> Iterator[str]:
    """Yields `file:line: text` for each line outside `folder` that matches `pattern`."""
    for file in sorted(files):
        if file.is_file() and root / folder not in file.parents:
            text = file.read_text(encoding="utf-8", errors="replace")
            for number, line in enumerate(text.split("\n"), 1):
                if re.search(pattern, line):
                    yield f"  {shown(file, root)}:{number}: {line.strip()}"


def misplaced_knowledge(root: Path) -> Iterator[str]:
    engine = root.glob("crates/ferrule-engine/**/*")
    if lines := list(matches_outside(root, engine, "(?i)torch", FRAMEWORK_FOLDER)):
        yield "\n".join([f"the engine may name torch only in {FRAMEWORK_FOLDER}:", *lines])
    family = r"\bFamily::|(?<!\.)\.family\b(?!\s*\()"
    if lines := list(matches_outside(root, root.glob("crates/**/*.rs"), family, FAMILY_FOLDER)):
        yield "\n".join([f"only {FAMILY_FOLDER} may use `Family::` or `.family`:", *lines])


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    problems = [*import_cycles(root), *full_folders(root), *misplaced_knowledge(root)]
    if problems:
        print("\n\n".join(problems))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
