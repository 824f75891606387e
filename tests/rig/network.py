"""Instances' addresses, and who can reach them."""

import re
import secrets
from ipaddress import ip_address, ip_network


def loopback_address():
    return ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])


def hide_addresses(reply):
    """Rewrite an EC2 reply so that it names no host but this one."""
    # Private addresses go to 127.255/16, which loopback_address never uses.
    reply = re.sub(r"(?i)(<privateIpAddress>)\d+\.\d+", r"\g<1>127.255", reply)
    reply = re.sub(
        r"(?i)(<privateDnsName>)\w+-\d+-\d+-(\d+)-(\d+)[^<]*", r"\g<1>127.255.\2.\3", reply
    )
    return re.sub(
        r"(?i)(<(?:public)?DnsName>)\w+-(\d+)-(\d+)-(\d+)-(\d+)[^<]*", r"\g<1>\2.\3.\4.\5", reply
    )


def has_internet_route(ec2, subnet):
    tables = ec2.describe_route_tables(filters={"association.subnet-id": [subnet.id]})
    tables = tables or ec2.describe_route_tables(
        filters={"vpc-id": [subnet.vpc_id], "association.main": ["true"]}
    )
    gateways = {
        gateway.id
        for gateway in ec2.internet_gateways.values()
        if gateway.vpc and gateway.vpc.id == subnet.vpc_id
    }
    return any(
        route.destination_cidr_block == "0.0.0.0/0" and route.gateway_id in gateways
        for table in tables
        for route in table.routes
    )


def allows_ssh(rule, client):
    cidr = (rule.ip_range or {}).get("CidrIp")
    if not cidr or ip_address(client) not in ip_network(cidr, strict=False):
        return False
    if str(rule.ip_protocol) == "-1":
        return True
    return rule.ip_protocol in ("tcp", "6") and int(rule.from_port) <= 22 <= int(rule.to_port)


def reachable(ec2, record, client):
    interface = record.nics[0]
    rules = [rule for group in interface.group_set for rule in group.ingress_rules]
    return bool(
        interface.public_ip
        and has_internet_route(ec2, interface.subnet)
        and any(allows_ssh(rule, client) for rule in rules)
    )
