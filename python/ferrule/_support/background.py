"""A script that does one of the engine's jobs at low priority, and may outlive its parent."""

import os
import sys


def main() -> None:
    if sys.platform != "win32":
        # The parent waits for this first process only, so no zombie is left.
        if os.fork():
            os._exit(0)
        # Leave the process group, so that Ctrl-C does not reach the job. Stay in the session: on
        # desktops, a new one would be exempt from `nice`.
        os.setpgid(0, 0)
        # A lower priority would give the job almost no time on a busy machine.
        os.nice(2)
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from ferrule import _native

    _native.run_background_job(sys.stdin.buffer.read())


if __name__ == "__main__":
    main()
