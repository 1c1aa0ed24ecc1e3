"""The test suite's own report of what it skipped."""

import os
import subprocess
import sys

from support import REPOSITORY, write

TESTS = """
import pytest
from support import need_program, need_tool

@pytest.mark.parametrize("number", [1, 2])
def test_program(number): need_program("absent-program")
def test_tool(): need_tool("absent/tool")
@pytest.mark.exhaustive
def test_variant(): pass
"""
SUMMARY = """\
To get these, run `.ci/tools`:
  1 test: .tools/absent/tool is not installed
  2 tests: absent-program is not installed
To get these, run `make test PYTEST_ARGS=--exhaustive`:
  1 test: a slow variant of other tests
To get these, run `make test` with a .venv of Python 3.11 or later:
  1 file: absent_package is not installed
"""


def run_pytest(folder, *arguments, ci=""):
    write(folder / "test_some.py", TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "--color=no", *arguments]
    command += ["--config-file", REPOSITORY / "pyproject.toml", "--rootdir", folder, folder]
    variables = {**os.environ, "PYTHONPATH": str(REPOSITORY / "tests"), "CI": ci}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def test_a_run_ends_with_what_it_skipped_and_how_to_get_it(tmp_path):
    write(tmp_path / "test_whole.py", "import support\nsupport.need_package('absent_package')")
    done = run_pytest(tmp_path, "--numprocesses", "2")
    *summary, totals = done.stdout.splitlines(keepends=True)[-8:]
    assert "".join(summary) == SUMMARY and " 5 skipped " in totals and done.returncode == 0


def test_in_ci_a_missing_tool_is_a_failure(tmp_path):
    done = run_pytest(tmp_path, "--exhaustive", ci="true")
    assert done.returncode == 1 and " 3 failed, 1 passed " in done.stdout.splitlines()[-1]
