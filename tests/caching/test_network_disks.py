"""A cache or a project on a file system that other machines share.

bindfs stands in for NFS: it remembers stamps and missing names for a minute, and whoever changes
the folder behind it is another machine.
"""

import shutil
import time

import pytest

from support import Project, launcher, need_program, run_python, write


def on_mount(code, server, client):
    client.mkdir(exist_ok=True)
    options = "attr_timeout=60,entry_timeout=60,negative_timeout=60"
    mount = f"{need_program('bindfs')} --no-allow-other -o {options} {server} {client}"
    unmount = f"import atexit, os; atexit.register(os.system, 'umount --lazy {client}')\n"
    return run_python(unmount + code, mounts=mount)


def test_no_library_is_loaded_from_where_another_machine_may_remove_it(project, cache, tmp_path):
    (tmp_path / "server").mkdir()
    code = f"import ferrule; print({project.load_code()}); print(open('/proc/self/maps').read())"
    for _ in "built", "cached":
        value, maps = on_mount(code, tmp_path / "server", cache).split("\n", 1)
        assert value == "1" and str(cache) not in maps and f"{tmp_path}/tmp/ferrule-0/" in maps
        shutil.rmtree(tmp_path / "tmp/ferrule-0")


@pytest.mark.parametrize("by_launcher", [False, True])
def test_another_machines_edit_is_seen_at_once(by_launcher, tmp_path):
    server, client = Project(tmp_path / "server"), Project(tmp_path / "client")
    # Only a large header has its stamp trusted, and only a long list is checked by a snapshot.
    others = "".join(
        f"#include <{write(server.root / f'include/{n}.h').name}>\n" for n in range(50)
    )
    rest = f"\n{others}//{'x' * 100_000}\n"
    header = write(server.root / "include/value.h", f"#define VALUE 1{rest}")
    shutil.rmtree(client.root)
    time.sleep(2.1)
    value = client.load_code()
    if by_launcher:
        source = write(tmp_path / "a.c", '#include "value.h"\nint main() { return VALUE; }')
        command = f"{launcher()} cc -I{client.root}/include -c {source} && cc a.o && ./a.out"
        value = f"subprocess.call({command!r}, shell=True)"
    code = f"""import ferrule, subprocess
print({value}, {value})
with open({str(header)!r}, "r+") as file:
    file.write("#define VALUE 2")
print({value})"""
    assert on_mount(code, server.root, client.root).split() == ["1", "1", "2"]
