"""Requests and replies in AWS's formats, for the calls that the rig answers without moto."""

import json
from datetime import datetime
from itertools import islice
from xml.sax.saxutils import escape

from werkzeug import Response

from tests.rig.errors import JSON, AwsError


def timestamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"


def xml(value, item="member"):
    """`item` names the elements of a list. What is None is left out."""
    match value:
        case dict():
            return "".join(f"<{k}>{xml(v, item)}</{k}>" for k, v in value.items() if v is not None)
        case list():
            return "".join(xml({item: member}, item) for member in value)
        case bool():
            return str(value).lower()
        case datetime():
            return timestamp(value)
    return escape(str(value))


def xml_reply(root, content, item="member"):
    return Response(xml({root: content}, item), content_type="text/xml")


def query_reply(call, result):
    content = {f"{call.action}Result": result, "ResponseMetadata": {"RequestId": "rig"}}
    return xml_reply(f"{call.action}Response", content)


def ec2_reply(call, result):
    return xml_reply(f"{call.action}Response", {"requestId": "rig", **result}, "item")


def json_reply(result):
    present = {name: value for name, value in result.items() if value is not None}
    return Response(json.dumps(present), content_type=JSON)


def nested(params):
    """Flat parameters such as "Tags.member.1.Key" as dicts and lists."""
    tree = {}
    for name, value in params.items():
        *path, last = name.replace(".member.", ".").split(".")
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[last] = value
    return with_lists(tree)


def with_lists(tree):
    if not isinstance(tree, dict):
        return tree
    if tree and all(name.isdigit() for name in tree):
        return [with_lists(tree[name]) for name in sorted(tree, key=int)]
    return {name: with_lists(branch) for name, branch in tree.items()}


def page(items, token, size, bad_token="InvalidNextToken"):
    """One page of `items`, and the token of the next page or None."""
    if token and not token.isdigit():
        raise AwsError(bad_token, f"The token '{token}' is invalid.")
    start, size = int(token or 0), int(size)
    found = list(islice(items, start, start + size + 1))
    return found[:size], str(start + size) if len(found) > size else None
