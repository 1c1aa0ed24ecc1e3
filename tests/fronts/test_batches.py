"""`build_many`, the order of steps, and timelines."""

import json

import ferrule
from support import module_text, run_ferrule, write


def test_a_batch_gives_each_result_or_error_within_one_limit(project, spy, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    texts = [module_text(n, f"tiny_{n}") for n in range(6)]
    requests = [{"name": f"tiny_{n}", "c_source": text} for n, text in enumerate(texts)]
    requests += [
        {"name": "broken", "c_source": "int a = b;"},
        {"name": "tiny", "sources": project.sources, **project.options},
        {"name": "tiny", "flags": "-O2"},
        requests[0],
    ]
    *inline, broken, from_files, misspelt, again = ferrule.build_many(requests)
    assert [it.path.name for it in inline] == [f"tiny_{n}.so" for n in range(6)]
    assert isinstance(broken, ferrule.BuildError) and "undeclared" in str(broken)
    assert isinstance(misspelt, TypeError) and "flags" in str(misspelt)
    assert (from_files.path, again.path) == (project.build().path, inline[0].path)
    assert ferrule.load_inline("tiny_5", c_source=texts[5]).value() == 5
    assert (len(spy.started()), spy.most_at_once()) == (8, 2)
    assert ferrule.build_many([]) == []


def test_the_longest_compile_starts_first(project, monkeypatch, capsys):
    monkeypatch.setenv("MAX_JOBS", "1")
    project.sources.append(write(project.root / "heavy.cpp", "#include <regex>"))
    project.build(verbose=True)
    printed = capsys.readouterr().err
    assert printed.index("heavy.cpp") < printed.index("main.c")


def test_a_timeline_has_each_step(project, tmp_path, monkeypatch):
    def names(path):
        events = json.loads(path.read_text())
        assert all(it["ph"] == "X" and it["dur"] >= 0 and it["ts"] > 0 for it in events)
        return [it["name"] for it in events]

    options = ["-I", project.root / "include", "--trace", tmp_path / "one.json"]
    assert run_ferrule("build", "tiny", project.main, *options).returncode == 0
    assert {"plan", "compiling main.c", "linking tiny.so"} <= {*names(tmp_path / "one.json")}
    monkeypatch.setenv("FERRULE_TRACE", str(tmp_path / "all.json"))
    project.expect(1)
    assert names(tmp_path / "all.json").count("tiny") == 2
