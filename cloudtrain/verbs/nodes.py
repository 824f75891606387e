"""Introducing a project's nodes to each other."""

from datetime import datetime

from cloudtrain.agent.nodes.meeting import Way
from cloudtrain.agent.nodes.team import Member, Team
from cloudtrain.client.link import Link
from cloudtrain.errors import CloudtrainError


def meet(link: Link) -> list[Team | None]:
    """What each node must know to train with the others. Addresses change, so it asks anew."""
    if not link.others:
        return [None]
    bare = [node.provider.label for node in (link, *link.others) if not node.machine.gpus]
    if 0 < len(bare) <= len(link.others):
        raise CloudtrainError(
            f"{bare[0]} has no GPU, so it can't train with the machines that have. "
            "Run `cloudtrain down` and take it off the list, or set `machine.gpu: none`."
        )
    door = link.agent.open_door()

    def knock(node: Link) -> tuple[Way, int]:
        if not (way := node.agent.knock(door)):
            raise CloudtrainError(
                f"{node.provider.label} can't reach {link.provider.label} directly (tried "
                f"{', '.join(each.ip for each in door.addresses)} at port {door.port}). Machines "
                "that train together need a network with no firewall or address translation "
                "between them. Open their ports to each other, or join them with a VPN."
            )
        return way, node.agent.free_ports(1)[0]

    found = link.on_each(knock, "Checking that the machines reach each other", first=False)
    own_port, master_port, port = link.agent.free_ports(3)
    members = [Member(link.provider.label, found[0][0].theirs, own_port)]
    members += [
        Member(node.provider.label, way.ours, its_port)
        for node, (way, its_port) in zip(link.others, found, strict=True)
    ]
    credentials = _credentials()
    return [Team(rank, members, master_port, port, credentials) for rank in range(len(members))]


def _credentials() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=cloudtrain")
    # Valid whatever the machines' clocks say: it is thrown away with the run.
    dates = datetime(1970, 1, 2), datetime(9999, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return (certificate.public_bytes(pem.Encoding.PEM) + private).decode()
