"""What a spot machine leaves in the bucket, besides its backups, for its replacement."""

import subprocess
import tempfile
from dataclasses import replace

from cloudtrain.agent import environment
from cloudtrain.agent.boot import launcher
from cloudtrain.agent.launch import Job
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.spending import books
from cloudtrain.transfer.manifest import hash_block


def leave(place: Place, rental: Rental, job: Job) -> None:
    """The job comes last, since with it a replacement sets out to resume."""
    _leave_agent(place, rental)
    assert job.needs
    needs = replace(job.needs, versions=environment.versions(place, own_only=True)[1])
    # The secrets' values are in Parameter Store.
    rental.books.write(books.JOB, replace(job, needs=needs, secrets=dict.fromkeys(job.secrets, "")))


def _leave_agent(place: Place, rental: Rental) -> None:
    """As installed, with uv and any Python: the replacement boots the same image."""
    # The launcher is last, so that it is there only if all else is.
    paths = [place.agent, *sorted(place.root.glob("tools/*")), Rental.file(place), launcher(place)]
    names = [str(path.relative_to(place.root)) for path in paths]
    mark = hash_block(repr((names, launcher(place).read_bytes())).encode()).hex().encode()
    if rental.books.get(f"{books.AGENT}.version") == mark:
        return
    with tempfile.TemporaryFile(dir=place.home) as archive:
        command = ["tar", "-I", "gzip -1", "--exclude=__pycache__", "-c", *names]
        subprocess.run(command, cwd=place.root, stdout=archive, check=True, timeout=1800)
        archive.seek(0)
        rental.cloud.s3.put_object(Bucket=rental.name, Key=books.AGENT, Body=archive)
    rental.cloud.s3.put_object(Bucket=rental.name, Key=f"{books.AGENT}.version", Body=mark)
