"""The Object Detection API, and our launcher that adapts it to the stack's TensorFlow."""

from collections.abc import Iterator
from importlib.resources import files

from cloudtrain.recipes.environment import Environment
from cloudtrain.recipes.probe import script
from cloudtrain.recipes.site import Step, zipped
from cloudtrain.recipes.stacks import lock_text
from cloudtrain.transfer.manifest import hash_block

LAUNCHER = "cloudtrain_detection"


def plan(environment: Environment) -> Iterator[Step]:
    site, stack = environment.site, environment.stack
    code = {
        f"{LAUNCHER}/{file.name}": file.read_bytes()
        for file in sorted((files("cloudtrain.recipes") / LAUNCHER).iterdir(), key=str)
        if file.name.endswith(".py")
    }
    version = hash_block(b"".join(code.values())).hex()
    launcher = [environment.python, "-m", LAUNCHER]

    def install() -> None:
        if not stack.interpreter:
            exactly = environment.install("--no-deps", "--require-hashes", "--requirements", "-")
            pins = lock_text(f"{stack.spec.row.lock}-{stack.version}-api.txt")
            site.must(exactly, environment.problem, stdin=pins.encode())
            # It has no wheel for older systems. Without it, a TFLite file has no metadata.
            site.run(exactly, stdin=lock_text("tflite-metadata.txt").encode())
        unpack = script("install_launcher.sh", environment.python, LAUNCHER)
        site.must(unpack, environment.problem, stdin=zipped(code))
        if source := stack.spec.source:
            problem = "Can't install the Object Detection API from the source in `stack`."
            site.must([*launcher, "install-api", source], problem, cwd=environment.work)
        site.must(["tee", note], environment.problem, stdin=version.encode())

    # Importing the API takes too long to be the probe.
    note = f"{environment.folder}/launcher-version"
    if environment.is_new or site.run(["cat", note]).text != version:
        yield Step(
            "Installing the Object Detection API",
            install,
            track=None if stack.spec.source else "stack",
        )
