"""Ending the job, also while it is between two spot machines."""

from dataclasses import replace

from cloudtrain.client.link import Link
from cloudtrain.errors import UnreachableError
from cloudtrain.records.runs import Run
from cloudtrain.verbs.status import status
from cloudtrain.wording import summaries


def stop(link: Link, grace: float) -> Run | None:
    if cancelled := link.provider.will_resume():
        # A job that we can't reach goes on, and must stay one that is resumed.
        if link.provider.condition().state == "ready":
            link.agent.latest_run()
        link.provider.cancel_job()
    try:
        run = link.agent.latest_run()
    except UnreachableError:
        if not (cancelled and link.provider.condition().state == "starting"):
            raise
        run = status(link).run
    if run and run.state == "running":
        with link.console.working("Waiting for the job to save and end"):
            run = link.agent.stop(grace) or run
    elif run and run.state == "interrupted" and cancelled:
        run = replace(run, state="stopped")
    else:
        link.console.say("No job is running.")
        return run
    link.state.saw(run)
    link.console.say(f"The job {summaries.outcome(run)}.")
    return run
