"""From a Python to a convolution on the GPU: each thing on the way that leads to the CPU."""

from dataclasses import dataclass

from cloudtrain.basics.words import count_text
from cloudtrain.doctor import advice, hardware, wheel
from cloudtrain.doctor import tensorflow_libraries as libraries
from cloudtrain.doctor.advice import Problem
from cloudtrain.doctor.findings import Findings, Verdict
from cloudtrain.recipes.compatibility import TABLE, Framework, parse_version
from cloudtrain.recipes.probe import Facts, script_text
from cloudtrain.recipes.running import Python, last_words
from cloudtrain.recipes.stacks import Stack, is_within
from cloudtrain.recipes.survey import About, Devices, Library, NoAnswerError, ask, describe

_IMPORT_SECONDS = 180
# The driver may first have to compile the framework's code for a new GPU.
_COMPUTE_SECONDS = 600
_REBUILD = "Run `cloudtrain up`. If it stays, see whether `requirements` or `setup` changes it."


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
        """That of the framework that `up` installs."""
        return self.stack.version if self.stack else ""

    @property
    def framework(self) -> Framework | None:
        return self.stack.spec.framework if self.stack else None


def check(findings: Findings, subject: Subject) -> None:
    """The stack's framework, or else each that the Python has."""
    frameworks = [subject.framework] if subject.framework else [*TABLE.frameworks.values()]
    with findings.checking("Python"):
        try:
            about = describe(subject.python, frameworks)
        except NoAnswerError as error:
            found = f"{subject.python.command[-1]} does not work: {error}"
            fix = "Activate an environment with Python 3.7 or newer."
            findings.add("Python", "failed", found, _REBUILD if subject.stack_version else fix)
            return
        where = "" if subject.in_project else f" at {about.executable}"
        findings.add("Python", "ok", about.python + where)
        _Examination(findings, subject, about).run()
        for other in (each for each in frameworks if each.module in about.modules[1:]):
            _Examination(findings, subject, describe(subject.python, [other])).run()


def check_driver_alone(findings: Findings, subject: Subject) -> None:
    with findings.checking("computes"):
        if not _is_busy(findings, subject):
            _compute(findings, subject, None, None)


class _Examination:
    def __init__(self, findings: Findings, subject: Subject, about: About) -> None:
        self._findings, self._subject, self._about = findings, subject, about
        self._title, self._earlier = about.framework.title, len(findings.failures)

    def run(self) -> None:
        findings, subject, about = self._findings, self._subject, self._about
        devices = self._framework() if about.folder else self._no_framework()
        has_gpus = bool(devices and devices.gpus)
        for_cuda = about.for_cuda and (subject.wants_gpu or not subject.in_project)
        # The others bring their libraries along, or name the one that they miss.
        if for_cuda and about.module == "tensorflow":
            with findings.checking("CUDA"):
                self._libraries(has_gpus)
        if subject.wants_gpu and not has_gpus:
            with findings.checking("visible"):
                self._visible()
        with findings.checking("computes"):
            # A GPU that it does see is tried, whatever the table says.
            if for_cuda and not has_gpus:
                self._versions()
            self._computes(devices)
            if for_cuda and has_gpus and "computes" in findings.failures[self._earlier :]:
                self._versions()

    def _versions(self) -> None:
        for problem in wheel.obstacles(self._about, self._subject.facts):
            self._note("versions", problem)

    def _note(self, name: str, problem: Problem) -> None:
        fix = _REBUILD if self._subject.stack_version else problem.fix
        if self._subject.wants_gpu:
            self._findings.add(name, "failed", problem.found, fix)
        elif self._subject.in_project:
            self._findings.add(name, "ok", problem.found)
        else:
            idle = "" if self._about.system == "darwin" else " That helps only with an NVIDIA GPU."
            self._findings.add(name, "warning", problem.found, fix + idle)

    def _no_framework(self) -> Devices | None:
        findings, subject, title = self._findings, self._subject, self._title
        if subject.stack_version:
            findings.add(title, "failed", "it is gone", "Run `cloudtrain up`.")
        elif subject.stack and subject.stack.interpreter and subject.framework:
            fix = "Install it there, or remove `python` so that `up` installs it."
            findings.add(title, "failed", "the config's `python` has none", fix)
        elif subject.framework:
            findings.add(title, "failed", "the requirements did not bring it", _REBUILD)
        elif not subject.in_project:
            *some, last = (each.title for each in TABLE.frameworks.values())
            found = f"this Python has no {', '.join(some)} or {last}"
            findings.add("framework", "warning", found, "Activate the environment you train in.")
        return None

    def _framework(self) -> Devices | None:
        findings, subject, about, title = self._findings, self._subject, self._about, self._title
        devices = None
        try:
            # A job may need the memory that an import takes.
            if not subject.job_runs:
                with findings.console.working(f"Starting {title}"):
                    probe = script_text(about.framework.probe)
                    devices = ask(subject.python, Devices, _IMPORT_SECONDS, "devices", probe)
        except NoAnswerError as error:
            install = advice.how_to_install(about, gpu=subject.wants_gpu)
            fix = _REBUILD if subject.stack_version else f"In a new environment, run {install}."
            findings.add(title, "failed", f"it does not start: {error}", fix)
        version = devices.version if devices else about.version
        name = f"{' and '.join(about.wheels) or about.module} {version}"
        if subject.stack_version and not is_within(version, subject.stack_version):
            replaced = f"{name} is not the stack's {subject.stack_version}"
            findings.add(title, "failed", replaced, _REBUILD)
        elif not (devices and devices.gpus) and (problem := advice.cpu_only(about)):
            self._note(title, Problem(f"{name} is {problem.found}", problem.fix))
        elif title not in findings.failures:
            findings.add(title, "ok", name + ", built for CUDA" * bool(about.for_cuda))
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
        findings, subject, about, title = self._findings, self._subject, self._about, self._title
        own = findings.failures[self._earlier :]
        causes = ", ".join(["driver"] * ("driver" in findings.failures) + own)
        has_gpus, on_the_cpu = devices and devices.gpus, f"{title} sees no GPU, and uses the CPU"
        if devices and about.system == "darwin" and not advice.cpu_only(about):
            findings.add("computes", "skipped", f"{title} can use a Mac's GPU; it is not tried")
        elif has_gpus and (subject.wants_gpu or not subject.in_project):
            if not _is_busy(findings, subject):
                _compute(findings, subject, about, devices)
        elif not subject.wants_gpu:
            if devices:
                findings.add("computes", "ok", f"on the CPU, in {title}")
        elif causes:
            found = on_the_cpu if devices else "not tried"
            findings.add(
                "computes", "failed" if devices else "skipped", found, f"See above: {causes}."
            )
        elif devices:
            fix = advice.when_it_sees_no_gpu(about, devices.error)
            findings.add("computes", "failed", f"{on_the_cpu}. {devices.error[:300]}".strip(), fix)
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


def _compute(
    findings: Findings, subject: Subject, about: About | None, devices: Devices | None
) -> None:
    """Through a framework that has `devices`, else through the driver alone."""
    state: Verdict = "failed"
    with findings.console.working("Computing on the GPU"):
        if about and devices:
            title, probe = about.framework.title, script_text(about.framework.probe)
            how, check = f"on {count_text(devices.gpus, 'GPU')} in {title}", "check_framework.py"
            result = subject.python.script(check, _COMPUTE_SECONDS, probe, title, "gpu", "")
        else:
            how = "on the GPU, by its driver"
            result = subject.python.script("check_driver.py", 60, "all")
    if result and not result.exit_code:
        findings.add("computes", "ok", f"a convolution came out right {how}")
        return
    found = last_words(result) if result else "a convolution on the GPU did not end"
    fix = "Restart the machine. If it stays, reinstall the driver, or use another GPU."
    if about and result and ("libdevice" in result.text or "ptxas" in result.text):
        # Before 2.11, Keras trains without XLA.
        if about.module == "tensorflow" and parse_version(about.version) < (2, 11):
            state = "warning"
        fix = (
            "XLA needs ptxas and libdevice, from CUDA's nvcc package. Put that package's bin "
            "on PATH, and set XLA_FLAGS=--xla_gpu_cuda_data_dir= to its folder."
        )
    elif "CUDA_VISIBLE_DEVICES" in found or "NO_DEVICE" in found:
        fix = "Unset CUDA_VISIBLE_DEVICES, or set it to 0."
    elif about:
        fix = advice.when_a_convolution_fails(about, found) or fix
    findings.add("computes", state, found, fix)
