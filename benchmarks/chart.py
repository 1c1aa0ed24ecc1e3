"""Draws docs/speed.svg from the tables in docs/speed.md."""

from __future__ import annotations

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
OUR_COLOUR, PEER_COLOUR = "#1f8a4c", "#8a8f98"
LEFT, WIDTH, LINE = 250, 380, 16
# Each group of bars has a title, and the start of its row in a table.
GROUPS = {
    "A new CUDA kernel": "| A new kernel |",
    "An edit to C++, with gcc": "| C++, gcc | Edit |",
    "An edit to C++, with clang": "| C++, clang | Edit |",
}


def times_in_row(page: str, start: str) -> dict[str, str]:
    """The row's cells that hold seconds, by the heading of their column."""
    table = next(it for it in page.split("\n\n") if start in it).splitlines()
    row = next(it for it in table if it.startswith(start))
    cells = zip(table[0].split("|"), row.split("|"))
    return {side.strip(): cell.strip() for side, cell in cells if cell.endswith(" s ")}


def main() -> None:
    page = (DOCS / "speed.md").read_text()
    shapes, top = [], LINE
    for title, start in GROUPS.items():
        bars = times_in_row(page, start)
        longest = max(float(cell.split()[0]) for cell in bars.values())
        shapes.append(f'<text x="12" y="{top + 8}" font-weight="bold">{title}</text>')
        for side, cell in bars.items():
            top += LINE
            length = round(WIDTH * float(cell.split()[0]) / longest)
            label = side.replace("`", "")
            colour = OUR_COLOUR if side == "Ferrule" else PEER_COLOUR
            shapes += [
                f'<text x="{LEFT - 8}" y="{top + 10}" text-anchor="end">{label}</text>',
                f'<rect x="{LEFT}" y="{top}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{top + 10}">{cell}</text>',
            ]
        top += 2 * LINE
    size = f'width="{LEFT + WIDTH + 70}" height="{top}" font-family="sans-serif" font-size="12"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    ground = '<rect width="100%" height="100%" fill="white"/>'
    (DOCS / "speed.svg").write_text("\n".join([start, ground, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
