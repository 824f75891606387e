"""The agent's command line: VERB HOME WORK OUTPUTS PATTERN [ARGUMENT...]."""

import gc
import sys
from pathlib import Path

from cloudtrain.agent.place import Place


def main(verb: str, home: str, work: str, outputs: str, pattern: str, *arguments: str) -> None:
    place = Place(Path(home), Path(work), outputs, pattern)
    if verb == "serve":
        from cloudtrain.agent.rpc import serve
        from cloudtrain.agent.service import Service

        gc.set_threshold(200_000)  # file lists are many objects and little garbage
        service = Service(place)
        serve(service, service.called)
    elif verb in ("supervise", "recover"):
        from cloudtrain.agent.launch import receive
        from cloudtrain.agent.supervisor import Supervisor

        if (job := receive()) and verb == "supervise":
            Supervisor(place, job).run()
        elif job:
            from cloudtrain.agent.recovery import recover

            recover(place, job)
    elif verb == "guard":
        from cloudtrain.agent.guard import Guard

        Guard(place).run()
    elif verb == "boot":
        from cloudtrain.agent.boot import at_boot

        at_boot(place)
    elif verb == "data":
        from cloudtrain.agent.data import provide

        provide(place, *arguments)
    else:
        from cloudtrain.agent.environment import execute

        execute(place, list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
