"""Reads from a build's report which fast paths it took."""

from pathlib import Path

from support import ask_ferrule


def last_report(name):
    """For the calls that give a module, and so no `Build.report`."""
    return ask_ferrule("explain", name)


def steps(report):
    """The sources and the links, by the names of their files."""
    return {Path(step["file"]).name: step for step in report["sources"] + report["links"]}


def outcomes(report):
    return {file: step["outcome"] for file, step in steps(report).items()}


def applied(report):
    """The fast paths of each step that had any."""
    names = {
        file: {name for name, path in step["fast_paths"].items() if path["status"] == "applied"}
        for file, step in steps(report).items()
    }
    return {file: paths for file, paths in names.items() if paths}


def fast_path(report, name):
    """What became of one fast path for the first source, as `status: reason`."""
    path = report["sources"][0]["fast_paths"][name]
    return ": ".join(filter(None, [path["status"], path["reason"]]))
