"""From a Python to a convolution on the GPU: each thing on the way that leads to the CPU."""

from dataclasses import dataclass

from cloudtrain.console import count_text
from cloudtrain.doctor import hardware, libraries, wheel
from cloudtrain.doctor.findings import Findings, Verdict
from cloudtrain.doctor.running import Python, last_words
from cloudtrain.doctor.survey import About, Devices, Library, NoAnswerError, ask
from cloudtrain.doctor.wheel import Problem
from cloudtrain.recipes.compatibility import parse_version
from cloudtrain.recipes.probe import Facts
from cloudtrain.recipes.stacks import Stack

_IMPORT_SECONDS = 180
# The driver may first have to compile TensorFlow's code for a new GPU.
_COMPUTE_SECONDS = 600
_REBUILD = "Run `cloudtrain up`. If it stays, see whether `requirements` or `setup` changes it."
_CAUSES = ("driver", "TensorFlow", "CUDA", "cuDNN", "versions", "visible")


@dataclass
class Subject:
    python: Python
    facts: Facts
    wants_gpu: bool
    in_project: bool = False
    stack: Stack | None = None
    job_runs: bool = False

    @property
    def stack_version(self) -> str:
        """The TensorFlow that `up` installs."""
        return self.stack.version if self.stack else ""


def check(findings: Findings, subject: Subject) -> None:
    with findings.checking("Python"):
        try:
            about = ask(subject.python, About, 30, "about")
        except NoAnswerError as error:
            found = f"{subject.python.command[-1]} does not work: {error}"
            fix = "Activate an environment with Python 3.7 or newer."
            findings.add("Python", "failed", found, _REBUILD if subject.stack_version else fix)
            return
        where = "" if subject.in_project else f" at {about.executable}"
        findings.add("Python", "ok", about.python + where)
        _Examination(findings, subject, about).run()


def check_driver_alone(findings: Findings, subject: Subject) -> None:
    with findings.checking("computes"):
        if not _is_busy(findings, subject):
            _compute(findings, subject, None)


class _Examination:
    def __init__(self, findings: Findings, subject: Subject, about: About) -> None:
        self._findings, self._subject, self._about = findings, subject, about

    def run(self) -> None:
        findings, subject, about = self._findings, self._subject, self._about
        devices = self._tensorflow()
        has_gpus = bool(devices and devices.gpus)
        if about.folder and about.for_cuda and (subject.wants_gpu or not subject.in_project):
            with findings.checking("CUDA"):
                self._libraries(has_gpus)
            # What TensorFlow does see is tried, whatever the table says.
            for problem in () if has_gpus else wheel.obstacles(about, subject.facts):
                self._note("versions", problem)
        if subject.wants_gpu and not has_gpus:
            with findings.checking("visible"):
                self._visible()
        with findings.checking("computes"):
            self._computes(devices)

    def _note(self, name: str, problem: Problem) -> None:
        fix = _REBUILD if self._subject.stack_version else problem.fix
        if self._subject.wants_gpu:
            self._findings.add(name, "failed", problem.found, fix)
        elif self._subject.in_project:
            self._findings.add(name, "ok", problem.found)
        else:
            idle = "" if self._about.system == "darwin" else " That helps only with an NVIDIA GPU."
            self._findings.add(name, "warning", problem.found, fix + idle)

    def _tensorflow(self) -> Devices | None:
        findings, subject, about = self._findings, self._subject, self._about
        if not about.folder:
            if subject.stack_version:
                findings.add("TensorFlow", "failed", "it is gone", "Run `cloudtrain up`.")
            elif subject.stack and subject.stack.spec.row.versions:
                fix = "Install it there, or remove `python` so that `up` installs it."
                findings.add("TensorFlow", "failed", "the config's `python` has none", fix)
            elif not subject.in_project:
                install = wheel.how_to_install(about, gpu=subject.wants_gpu)
                fix = f"Activate the environment that you train in, or run {install}."
                findings.add("TensorFlow", "warning", "not installed in this Python", fix)
            return None
        devices = None
        try:
            # A job may need the memory that an import takes.
            if not subject.job_runs:
                with findings.console.working("Starting TensorFlow"):
                    devices = ask(subject.python, Devices, _IMPORT_SECONDS, "devices")
        except NoAnswerError as error:
            install = wheel.how_to_install(about, gpu=subject.wants_gpu)
            fix = _REBUILD if subject.stack_version else f"In a new environment, run {install}."
            findings.add("TensorFlow", "failed", f"it does not start: {error}", fix)
        version = devices.version if devices else about.version
        name = f"{' and '.join(about.wheels) or 'tensorflow'} {version}"
        if subject.stack_version and not f"{version}.".startswith(f"{subject.stack_version}."):
            replaced = f"{name} is not the stack's {subject.stack_version}"
            findings.add("TensorFlow", "failed", replaced, _REBUILD)
        elif not (devices and devices.gpus) and (problem := wheel.cpu_only(about)):
            self._note("TensorFlow", Problem(f"{name} is {problem.found}", problem.fix))
        elif "TensorFlow" not in findings.failures:
            findings.add("TensorFlow", "ok", name + ", built for CUDA" * bool(about.for_cuda))
        return devices

    def _libraries(self, has_gpus: bool) -> None:
        about = self._about
        if not (names := libraries.file_names(about)):
            self._findings.add("CUDA", "skipped", "this TensorFlow does not say which it needs")
            return
        # A TensorFlow that lists a GPU has found them all.
        question = ("libraries", about.folder, *names)
        found = [] if has_gpus else ask(self._subject.python, list[Library], 120, *question)
        cuda, cudnn = wheel.built_with(about)
        for name, part, version in (
            ("CUDA", found[:-1], libraries.installed(about, "cuda-runtime", cuda)),
            ("cuDNN", found[-1:], libraries.installed(about, "cudnn", cudnn)),
        ):
            if problem := libraries.problem(about, part):
                self._note(name, problem)
            else:
                self._findings.add(name, "ok", version)

    def _visible(self) -> None:
        findings, subject, value = self._findings, self._subject, self._about.visible
        first = (value or "").partition(",")[0].strip()
        named = first.startswith(("GPU-", "MIG-"))
        number = len(subject.facts.cards) or 64
        unset = "Unset CUDA_VISIBLE_DEVICES, or set it to 0."
        if subject.in_project:
            unset = "Take it out of `env` or the login's profile, then run `cloudtrain up`."
        if value is not None and not (named or (first.isdecimal() and int(first) < number)):
            findings.add(
                "visible", "failed", f'CUDA_VISIBLE_DEVICES="{value}" hides the GPU', unset
            )
        elif "driver" not in findings.failures:
            result = subject.python.script("check_driver.py", 30, "present")
            if result is None or result.exit_code:
                found = last_words(result) if result else "the driver did not answer in 30 s"
                fix = unset if named else "Restart the machine; if it stays, reinstall the driver."
                findings.add("visible", "failed", found, fix)

    def _computes(self, devices: Devices | None) -> None:
        findings, subject = self._findings, self._subject
        causes = ", ".join(name for name in _CAUSES if name in findings.failures)
        if devices and devices.gpus and self._about.system == "darwin":
            findings.add("computes", "skipped", "TensorFlow sees the Mac's GPU; it is not tried")
        elif devices and devices.gpus and (subject.wants_gpu or not subject.in_project):
            if not _is_busy(findings, subject):
                _compute(findings, subject, devices)
        elif not subject.wants_gpu:
            if devices:
                findings.add("computes", "ok", "on the CPU")
        elif causes:
            found = "TensorFlow sees no GPU, and uses the CPU" if devices else "not tried"
            findings.add(
                "computes", "failed" if devices else "skipped", found, f"See above: {causes}."
            )
        elif devices:
            fix = "Import it with TF_CPP_MAX_VLOG_LEVEL=1, and list the GPUs: its log says why."
            found = f"TensorFlow sees no GPU, and uses the CPU. {devices.error[:300]}".strip()
            findings.add("computes", "failed", found, fix)
        else:
            check_driver_alone(findings, subject)


def _is_busy(findings: Findings, subject: Subject) -> bool:
    if subject.job_runs:
        findings.add("computes", "skipped", "a job is running, and keeps all the GPU's memory")
    elif hardware.is_taken(subject.python.run, subject.facts):
        findings.add("computes", "skipped", "another program holds most of the GPU's memory")
    else:
        return False
    return True


def _compute(findings: Findings, subject: Subject, devices: Devices | None) -> None:
    """Through TensorFlow if it has `devices`, else through the driver alone."""
    gpus = devices.gpus if devices else 0
    state: Verdict = "failed"
    with findings.console.working("Computing on the GPU"):
        if gpus:
            result = subject.python.script("check_tensorflow.py", _COMPUTE_SECONDS, "gpu", "")
        else:
            result = subject.python.script("check_driver.py", 60, "all")
    if result and not result.exit_code:
        how = f"on {count_text(gpus, 'GPU')} in TensorFlow" if gpus else "on the GPU, by its driver"
        findings.add("computes", "ok", f"a convolution came out right {how}")
        return
    found = last_words(result) if result else "a convolution on the GPU did not end"
    fix = "Restart the machine. If it stays, reinstall the driver, or use another GPU."
    if devices and result and ("libdevice" in result.text or "ptxas" in result.text):
        # Before 2.11, Keras trains without XLA.
        state = "warning" if parse_version(devices.version) < (2, 11) else state
        fix = (
            "XLA needs ptxas and libdevice, from CUDA's nvcc package. Put that package's bin "
            "on PATH, and set XLA_FLAGS=--xla_gpu_cuda_data_dir= to its folder."
        )
    elif "CUDA_VISIBLE_DEVICES" in found or "NO_DEVICE" in found:
        fix = "Unset CUDA_VISIBLE_DEVICES, or set it to 0."
    elif gpus and "dnn" in found.lower():
        fix = f"In a new environment, run {wheel.pip_install()} to get the cuDNN that suits it."
    findings.add("computes", state, found, fix)
