"""Outside a project: this computer's GPU, and the Python that its user's shell would start."""

import re
import shutil
import sys
import tempfile

from cloudtrain.doctor import framework, hardware
from cloudtrain.doctor.findings import Findings
from cloudtrain.doctor.hardware import DRIVER_SECONDS
from cloudtrain.hosts.local import LocalHost
from cloudtrain.recipes.probe import HANGS, NVIDIA, Facts, parse_cards, probe
from cloudtrain.recipes.running import Python, run_here

_RENT = "To train on a rented GPU, start with `cloudtrain init`."
_ADAPTERS = {
    "win32": ["powershell", "-NoProfile", "-c", "(gcim Win32_VideoController).PNPDeviceID"],
    "darwin": ["system_profiler", "SPDisplaysDataType"],
}


def check(findings: Findings) -> None:
    facts = Facts(LocalHost.name)
    with findings.checking("GPU"), findings.console.working("Looking for a GPU", announce=False):
        facts = _look()
        _gpu(findings, facts)
    program = shutil.which("python") or shutil.which("python3") or shutil.which("py")
    if not program:
        fix = "Activate the environment that you train in, and run this again."
        findings.add("Python", "warning", "there is none on PATH", fix)
        return
    subject = framework.Subject(Python(run_here, [program]), facts, hardware.has_nvidia(facts))
    framework.check(findings, subject)


def _gpu(findings: Findings, facts: Facts) -> None:
    found = hardware.describe(facts)
    if not hardware.has_nvidia(facts):
        if facts.other_vendors:
            findings.add("GPU", "warning", found, _RENT)
        else:
            findings.add("GPU", "ok", f"{found}, so training here is on the CPU")
        return
    findings.add("GPU", "ok", found)
    if hardware.note_driver(findings, facts):
        return
    branch = min((each.driver for each in facts.architectures), default=0)
    if facts.driver_awaits_restart:
        fix = "Restart the computer: the driver was upgraded while the old one was loaded."
    elif branch and sys.platform == "linux":
        fix = (
            f"Install NVIDIA driver {branch} (Ubuntu: `sudo apt install nvidia-driver-{branch}`) "
            "and restart. Secure Boot may keep it from loading. Start a container with its GPUs."
        )
    else:
        fix = "Install NVIDIA's driver for this card, and restart."
    findings.add("driver", "failed", facts.driver_error or "none: there is no nvidia-smi", fix)


def _look() -> Facts:
    if sys.platform == "linux" and shutil.which("bash"):
        return probe(LocalHost(), tempfile.gettempdir(), DRIVER_SECONDS)
    facts = Facts(LocalHost.name)
    if (command := _ADAPTERS.get(sys.platform)) and shutil.which(command[0]):
        answer = run_here(command, 30)
        read_adapters(facts, answer.text if answer else "")
    if program := shutil.which("nvidia-smi"):
        _ask_driver(facts, program)
    return facts


def read_adapters(facts: Facts, text: str) -> None:
    """From Windows' device ids, or macOS' list of displays."""
    pattern = r"(?:VEN_|Vendor: .*\(0x)([0-9A-F]{4})(?:&DEV_([0-9A-F]{4}))?"
    for vendor, device in re.findall(pattern, text, re.I):
        facts.gpu_vendors.append(int(vendor, 16))
        if device and int(vendor, 16) == NVIDIA:
            facts.nvidia_devices.append(int(device, 16))


def _ask_driver(facts: Facts, program: str) -> None:
    # Drivers before 510 don't know the last field.
    for last in (",compute_cap", ""):
        query = f"--query-gpu=name,driver_version,pci.device_id{last}"
        answer = run_here([program, "--format=csv,noheader", query], DRIVER_SECONDS)
        if not (answer and answer.exit_code and "compute_cap" in answer.text):
            break
    if answer is None:
        facts.driver_error = HANGS
    elif answer.exit_code:
        facts.driver_error = answer.text.strip().partition("\n")[0] or "nvidia-smi fails"
    else:
        facts.cards = parse_cards(answer.text.splitlines())
