import contextlib
import itertools
import os
import shutil
import signal

import pytest

from cloudtrain import Project
from tests import tools
from tests.client import Client
from tests.proxy import Proxy
from tests.rig import Rig
from tests.rig.environment import uv_cache
from tests.sshd import SshHost
from tests.web import Web

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def env(tmp_path):
    """A user with no AWS account, keys or history, who can reach no cloud."""
    home = tmp_path / "user"
    (home / ".ssh").mkdir(parents=True)
    dropped = ("AWS_", "SSH_", "CLOUDTRAIN_", "XDG_", "PYTEST_", "PULUMI_", "PYTHONDONTWRITE")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        "HOME": str(home),
        "CLOUDTRAIN_HOME": str(home / "state"),
        "XDG_CACHE_HOME": str(tools.CACHE / "client"),
        "UV_CACHE_DIR": str(uv_cache(tmp_path)),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "CLOUDTRAIN_CHECKIP_URL": "http://127.0.0.1:1",
        "NO_GCE_CHECK": "true",
    }


@pytest.fixture
def cleanup(tmp_path):
    with contextlib.ExitStack() as stack:
        yield stack
    # Environments are large.
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def client(tmp_path, env):
    client = Client(tmp_path / "my project", env)
    yield client
    for process in client.started:
        process.kill()
        process.wait()


@pytest.fixture
def new_host(tmp_path, cleanup):
    numbers = itertools.count()

    def new(fit_out=lambda sandbox: None, **options):
        host = SshHost(tmp_path / f"host{next(numbers)}", **options)
        fit_out(host.sandbox)
        return cleanup.enter_context(host)

    return new


@pytest.fixture
def host(new_host):
    return new_host()


@pytest.fixture
def rig(tmp_path, cleanup):
    return cleanup.enter_context(Rig(tmp_path / "rig"))


@pytest.fixture
def on_local(client, cleanup):
    # A job here is in no sandbox that would end it.
    cleanup.callback(client, "stop", "--grace", "0", code=None)
    return client.with_trainer()


@pytest.fixture
def on_ssh(client, host):
    return client.with_trainer().use(host)


@pytest.fixture
def on_aws(client, rig):
    client.env.update(rig.env)
    return client.with_trainer(machine={"provider": "aws"})


@pytest.fixture
def proxy(on_ssh, host, cleanup):
    """Puts a proxy between `on_ssh` and its host."""
    proxy = cleanup.enter_context(Proxy(host.port))
    on_ssh.use(host, host=f"{host.user}@127.0.0.1:{proxy.port}")
    return proxy


@pytest.fixture
def web(cleanup):
    return cleanup.enter_context(Web())


@pytest.fixture
def api(on_ssh, monkeypatch):
    for name in ("HOME", "CLOUDTRAIN_HOME"):
        monkeypatch.setenv(name, on_ssh.env[name])
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return Project(on_ssh.folder)
