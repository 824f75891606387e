"""usage: python -m tests.rig -- COMMAND...

Runs COMMAND against a simulated AWS, then prints how many billable resources it left.
"""

import os
import signal
import subprocess
import sys
import tempfile

import psutil

GRACE_SECONDS = 10


def end(process):
    """End the command and whatever it started, by force if it takes too long."""
    family = [process, *process.children(recursive=True)]
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        for member in family:
            try:
                member.send_signal(signal_number)
            except psutil.NoSuchProcess:
                continue
        _, family = psutil.wait_procs(family, GRACE_SECONDS)


def run(command, env):
    received = []
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        child = subprocess.Popen(command, env={**os.environ, **env})
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    while True:
        try:
            code = child.wait(0.1)
        except subprocess.TimeoutExpired:
            if received and not (received == [signal.SIGINT] and in_foreground()):
                end(psutil.Process(child.pid))
                return 128 + received[-1]
        else:
            return code if code >= 0 else 128 - code


def in_foreground():
    """If so the command got Ctrl-C too, and answers it as it likes. A second one ends it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def main(arguments):
    command = arguments[1:] if arguments[:1] == ["--"] else arguments
    if not command:
        print(__doc__, file=sys.stderr)
        return 2
    # The user's own AWS settings are for neither the command nor moto, which reads them at import.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    from tests.rig import Rig

    with (
        tempfile.TemporaryDirectory(prefix="rig-", ignore_cleanup_errors=True) as folder,
        Rig(folder) as rig,
    ):
        code = run(command, rig.env)
        leaked = rig.leaked()
    for description in leaked:
        print(description, file=sys.stderr)
    print(f"leaked: {len(leaked)}")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
