"""A replacement machine runs the recipes on itself, and then supervises the job."""

import contextlib
import signal
import sys
import time
from dataclasses import replace

from cloudtrain.agent import environment, launch
from cloudtrain.agent.backup import Backup
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.agent.replacement import wanted_job
from cloudtrain.agent.service import Service
from cloudtrain.agent.supervisor import Supervisor
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.local import LocalHost
from cloudtrain.infra import data_orders
from cloudtrain.infra.resources import secrets
from cloudtrain.recipes import uv
from cloudtrain.recipes.probe import probe
from cloudtrain.recipes.site import Site
from cloudtrain.recipes.software import Software
from cloudtrain.records.runs import RunState


class _ThisMachine(LocalHost):
    name = "the new machine"
    bare_environment = True


def recover(place: Place, job: launch.Job) -> None:
    """What it prints goes to the job's log."""
    rental, folder = Rental.of(place), RunFolder(place, job.id)
    assert rental
    # At a notice or a reboot, the record stays as it is, and the next boot tries again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    run, backup = folder.stored(), Backup(place, rental, _note)
    _note(f"The spot machine was lost; a new one takes over at {time.strftime('%F %T %Z')}.")
    backup.keep_up(run, place.survey(writing=False))
    state: RunState = "interrupted"
    failure = None
    try:
        job = replace(job, resume=True, secrets=secrets.read(rental.cloud, list(job.secrets)))
        _set_up(place, job, rental.region)
        state = "failed"
        if wanted_job(place, rental, run):
            for note in launch.get_ready(place, run, job):
                _note(note)
            folder.save(run)
            Supervisor(place, job).run()
            return
        state = "stopped"
    except Exception as error:  # whatever it is, a machine with no job must not wait for one
        if folder.stop_grace is not None:
            state = "stopped"
        else:
            failure = error
            _note(f"The job can't go on here: {error}")
    backup.finish(folder.finish(replace(run, state=state)))
    if failure and state == "interrupted":
        place.fail_boot(failure)


def _set_up(place: Place, job: launch.Job, region: str) -> None:
    def look() -> Software:
        assert job.needs
        site = Site(host, probe(host, str(place.root.parent)), Console(), job.needs.mirrors)
        return Software(site, job.needs, str(place.home), str(place.work), place.command)

    host = _ThisMachine()
    software = look()
    if software.site.carry_out(software.driver_steps(may_install=True)):
        software = look()
        software.require_driver()
    site = software.site
    environment.remember(place, job.env, site.job_variables)
    site.carry_out(uv.plan(site))
    orders = data_orders.orders(software.needs.data, region)
    for step in list(software.project_steps(orders, job.secrets, Service(place))):
        if RunFolder(place, job.id).stop_grace is not None:
            raise CloudtrainError("It was stopped.")
        site.carry_out([step])
    software.check()


def _note(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"[cloudtrain] {text}", flush=True)
