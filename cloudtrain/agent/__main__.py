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
        serve(Service(place))
    elif verb == "supervise":
        from cloudtrain.agent.supervisor import supervise

        supervise(place)
    elif verb == "data":
        from cloudtrain.agent.data import provide

        provide(place, *arguments)
    else:
        from cloudtrain.agent.environment import execute

        execute(place, list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
