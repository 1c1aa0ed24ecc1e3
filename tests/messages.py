"""Compares whole messages with their snapshots. `pytest --snapshot-update` records them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings

import pytest

import ferrule
from ferrule import _host, _native
from support import REPOSITORY

VARYING = {
    # A compiler's wording, excerpts and notes change with its version, unlike the error's place.
    r"(:\d+:\d+: (fatal error|error|warning): ).*"
    r"(\n(?! +fix: )( .*|.*: note: .*|compilation terminated\.))*": r"\1<compiler's words>",
    r"/\S*ld: (cannot find -l\w+).*": r"<ld>: \1",
    # The order of these flags follows the paths that they name.
    r"( -ffile-prefix-map=.*?/=)+": lambda it: "".join(sorted(re.findall(" -.*?/=", it[0]))),
    r"\b([0-9a-f]{2}/)?[0-9a-f]{12,}\b": "<digest>",
    r"work-\w+-\w+/step-\w+": "<step>",
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": "<timestamp>",
    r"\b\d+ (second|minute)s? ago( +(?= ))?": "<age>",
    r"\b\d+\.\d+ m?s\b": "<duration>",
    r'("seconds(_saved)?": )[\d.e-]+': r"\1<seconds>",
    r"\b(\d+\.\d [KM]iB|[1-9]\d* B)\b": "<size>",
    r" +<size>(?=  <age>)": "  <size>",
    r'("(size|freed|files|records)": )[1-9]\d*': r"\1<size>",
    r'(Checked |Removed |"checked": |"removed": )[1-9]\d*': r"\1<count>",
    r"(?<=count of jobs; using )\d+": "<processors>",
    r"\b(gcc|clang|HIP) \d+\.[\d.]*\d": r"\1 <version>",
    r"\d[\w.+]*(?= for CUDA)": "<version>",
    r"\b(GLIBC|GLIBCXX|CXXABI)_[\d.]*\d": r"\1_<version>",
    rf"(?<=ferrule ){re.escape(ferrule.__version__)}": "<version>",
    rf"(?<![\d.]){re.escape(sysconfig.get_python_version())}(?![\d.])": "<python version>",
    rf"(?<=cpython-){_host._python_tag()}|(?<=`){_host._python_tag()}(?=` there)": "<python tag>",
    rf"\b{os.uname().machine}\b": "<machine>",
}


class Messages:
    """`text`, `error`, `warnings`, `command` and `process` each check the test's next snapshot."""

    def __init__(self, snapshot, tmp_path, capfd):
        self.snapshot, self.capfd = snapshot, capfd
        self.paths = {}
        for program in "cc", "c++", "gcc", "g++", "hipcc":
            self.name_path(shutil.which(program) or f"/usr/bin/{program}", f"<{program}>")
        for folder, placeholder in [
            (sys.prefix, "<prefix>"),
            (sysconfig.get_path("platlib"), "<site-packages>"),
            (_host._include_dirs()[0], "<python include>"),
            (REPOSITORY / ".tools", "<tools>"),
            (tmp_path, "<tmp>"),
        ]:
            self.name_path(folder, placeholder)
            self.name_path(os.path.realpath(folder), placeholder)

    def name_path(self, path, placeholder):
        self.paths[str(path)] = placeholder

    def normalise(self, text):
        for path in sorted(self.paths, key=len, reverse=True):
            text = re.sub(rf"{re.escape(path)}(?![\w-])", self.paths[path], text)
        # A command quotes a word whose path has a space in it.
        text = re.sub(r"(?<= )'((-[\w,=-]+)?<[\w +-]+>[^' ]*)'", r"\1", text)
        for pattern, placeholder in VARYING.items():
            text = re.sub(pattern, placeholder, text)
        return text

    def text(self, text):
        __tracebackhide__ = True
        if self.normalise(text) != self.snapshot:
            pytest.fail("\n".join(["- snapshot, + received", *self.snapshot.get_assert_diff()]))

    def error(self, call, *arguments, **options):
        """The warnings of a call, and its exception, which is returned."""
        with warnings.catch_warnings(record=True) as caught, pytest.raises(Exception) as raised:
            warnings.simplefilter("always")
            call(*arguments, **options)
        error = raised.value
        hints = re.findall("^hint: (.*)", str(error), re.MULTILINE)
        assert hints == list(filter(None, [getattr(error, "hint", None)]))
        self.text("\n".join([*_describe(caught), f"{type(error).__name__}: {error}"]))
        return error

    def warnings(self, call, *arguments, **options):
        """The warnings of a call, whose result is returned."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = call(*arguments, **options)
        self.text("\n".join(_describe(caught)))
        return result

    def command(self, *arguments):
        """Runs `ferrule` in this process, which is quicker than `run_ferrule`."""
        words = ["ferrule", *map(str, arguments)]
        self.capfd.readouterr()
        status = _native.main(words, _host.describe)
        return self.process(subprocess.CompletedProcess(words, status, *self.capfd.readouterr()))

    def process(self, done):
        """The command line, output and status of a `ferrule` process. JSON is indented."""
        words, output = done.args[done.args.index("ferrule") :], done.stdout
        if "--json" in words and output:
            assert output.count("\n") == 1
            output = json.dumps(json.loads(output), indent=2, ensure_ascii=False) + "\n"
        line = " ".join(shlex.quote(word) if " " in word else word for word in words)
        errors = done.stderr and f"[stderr]\n{done.stderr}"
        self.text(f"$ {line}\n{output}{errors}[status {done.returncode}]")
        return done


def _describe(caught):
    own = [it for it in caught if str(it.message).startswith("ferrule")]
    return [f"{it.category.__name__}: {it.message}" for it in own]


@pytest.fixture(name="messages")
def messages_fixture(snapshot, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    for name in "LANGUAGE", "CLICOLOR_FORCE":
        monkeypatch.delenv(name, raising=False)
    return Messages(snapshot, tmp_path, capfd)
