"""A simulated AWS whose instances are real sshd servers. See `Rig`."""


def __getattr__(name):
    # tests.sshd uses the sandbox alone, and should not wait for moto to load.
    if name == "Rig":
        from tests.rig.cloud import Rig

        return Rig
    raise AttributeError(name)
