"""The table of times that ends a run."""

from gpu.jobs import TRITON, WARM, WAYS


def table(outcomes, names, has_launches):
    def cell(name, way, key, scale=1):
        if (name, way) not in outcomes:
            return "-"
        seconds = outcomes[name, way].saved.get(key)
        return "failed" if seconds is None else f"{seconds * scale:.1f}"

    def row(name, cells):
        return f"{name:<{max(map(len, names)) + 2}}" + "".join(f"{it:>8}" for it in cells)

    columns = {"build, seconds": ("build_seconds", 1)}
    if has_launches:
        columns["call, microseconds"] = "call_seconds", 1e6
    yield row("", (f"{title:>{8 * len(WAYS)}}" for title in columns))
    yield row("", WAYS * len(columns))
    for name in names:
        yield row(name, (cell(name, way, *it) for it in columns.values() for way in WAYS))
    yield f"Before the builds with a prelude, `ferrule warm` took {outcomes[WARM].seconds:.0f} s."
    if (TRITON, "own") in outcomes:
        ours, own = (cell(TRITON, way, "build_seconds") for way in ("ferrule", "own"))
        yield f"Triton's kernel, in seconds: {ours} with Ferrule's C builder, {own} with its own."
