"""A script that does one of the engine's jobs at low priority, and may outlive its parent."""

import os
import sys


def main() -> None:
    if sys.platform != "win32":
        # The parent waits for this first process only, so no zombie is left.
        if child := os.fork():
            # Take the job out of the process group before the parent goes on, so that Ctrl-C does
            # not reach it. It stays in the session: on desktops, a new one would escape `nice`.
            os.setpgid(child, child)
            os._exit(0)
        # A lower priority would give the job almost no time on a busy machine.
        os.nice(2)
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from ferrule import _native

    _native.run_background_job(sys.stdin.buffer.read())


if __name__ == "__main__":
    main()
