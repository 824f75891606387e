"""A new spot machine takes over: the files from the bucket, and the job if one was running."""

from dataclasses import replace

from cloudtrain.agent import meter
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.launch import Job, hand_over
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import outputs
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.runs import Run
from cloudtrain.spending import books
from cloudtrain.transfer.bucket import Bucket
from cloudtrain.transfer.engine import send


def take_over(place: Place, rental: Rental, *, booting: bool) -> None:
    try:
        if is_new := not place.restored_mark.exists():
            _restore(place, rental)
            place.restored_mark.touch()
        if booting:
            _resume(place, rental, is_new)
    except Exception as error:
        if not booting:
            raise
        place.fail_boot(error)


def wanted_job(place: Place, rental: Rental, run: Run) -> Job | None:
    job, account = rental.books.read(books.JOB, Job), meter.read_account(place)
    ending = account and (account.outcome or account.terms.halt)
    unfinished = run.state in ("running", "interrupted")
    return job if job and job.id == run.id and unfinished and not ending else None


def _restore(place: Place, rental: Rental) -> None:
    bucket = Bucket(rental.cloud.s3, rental.name)
    if not (snapshot := bucket.latest):
        return
    place.output_dir.mkdir(parents=True, exist_ok=True)
    harvest, tree = snapshot.harvest, place.tree()
    # What the job wrote outside outputs goes back where it was.
    strays = {p: o for p, o in harvest.origins.items() if not o.startswith(f"{place.outputs}/")}
    files = snapshot.project | harvest.renamed(strays).files
    if send(files, bucket, tree):
        raise CloudtrainError("The backup is damaged. `cloudtrain down` fetches what is whole.")
    tree.commit([], {}, [])
    for path in strays.values():
        tree.index.forget(path)
    tree.index.save()
    harvest.lineage.write(place.lineage_file)

    if run := snapshot.run:
        folder = RunFolder(place, run.id)
        folder.folder.mkdir(parents=True, exist_ok=True)
        folder.log.file(0).touch()
        shown = LogFiles(place.output_dir / outputs.LOGS, run.id)
        for start in shown.starts():
            shown.file(start).replace(folder.log.file(start))
        folder.begin(replace(run, state="interrupted") if run.state == "running" else run, None)
        folder.publish(folder.stored())


def _resume(place: Place, rental: Rental, is_new: bool) -> None:
    folder = RunFolder.latest(place)
    if not folder or not (job := wanted_job(place, rental, run := folder.stored())):
        return
    run = replace(run, state="running", command=job.command, ended=None, exit_code=None)
    if is_new:
        run.interruptions, run.log_joint = run.interruptions + 1, folder.log.size()
    hand_over(folder, run, job, "recover")
