"""`status` on a long run and a short one, and what watching costs: `python -m benchmarks.watching`.

The job writes real event records, made by the TensorBoard package, and logs each step too.
"""

import statistics

from benchmarks.harness import CLOUDTRAIN, project, timed, weigh_the_watchers
from tests.rig.waiting import wait_for

JOB = """
import itertools, sys, time
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer import record_writer
import fastcrc

def masked(data):
    crc = fastcrc.crc32.iscsi(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

record_writer.masked_crc32c = masked  # its own is in pure Python
steps, endless = int(sys.argv[1]), sys.argv[2] == "on"
with open(f"outputs/events.out.tfevents.{int(time.time())}.bench", "wb") as file:
    writer = record_writer.RecordWriter(file)
    for step in itertools.count(1):
        summary = Summary(value=[Summary.Value(tag="loss", simple_value=1 / step)])
        writer.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        print("step", step, "loss", 1 / step)
        if step >= steps:
            file.flush()
            time.sleep(0.01 if endless else 3600)
"""

with project() as (client, host):
    client.write("job.py", JOB)
    client.write("requirements.txt", "tensorboard\nfastcrc\n")
    client.configure(run="python job.py", requirements="requirements.txt")

    def run_to(steps, mode):
        client("stop")
        client("train", "--fresh", "--detach", "--", steps, mode)
        step = lambda: (client.json("status")["progress"] or {}).get("step") or 0  # noqa: E731
        wait_for(lambda: step() >= steps, "the last step", 600, pause=1)

    medians = []
    for steps in (10, 10**6):
        run_to(steps, "off")
        medians.append(
            statistics.median(timed([CLOUDTRAIN, "status"], cwd=client.folder) for _ in range(15))
        )
    print(f"status: {medians[0]:.2f} s at 10 steps, {medians[1]:.2f} s at a million")

    client.configure(limits={"time": "1h", "idle": "1h"}).use(host, stop_command="true")
    run_to(10**6, "on")
    weigh_the_watchers(host.sandbox)
