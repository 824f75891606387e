"""IAM's evaluation of identity policies."""

import re


def listed(value):
    return value if isinstance(value, list) else [value]


def like(value, pattern):
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), value))


def covers(statement, part, value, fold=str):
    patterns = listed(statement.get(part) or statement[f"Not{part}"])
    return any(like(fold(value), fold(pattern)) for pattern in patterns) == (part in statement)


def holds(operator, wanted, actual):
    wanted = [str(v).lower() if isinstance(v, bool) else v for v in listed(wanted)]
    quantifier, _, name = operator.rpartition(":")
    if name == "Null":
        return (actual is None) == (wanted == ["true"])
    parts = re.fullmatch(r"(?:(?:String|Arn)(Not)?(Equals|Like)|Bool)(IfExists)?", name)
    if not parts:
        raise NotImplementedError(f"the rig does not know the condition {operator}")
    negated, comparison, optional = parts.groups()
    if actual is None:
        return bool(optional or quantifier == "ForAllValues" or (negated and not quantifier))
    compare = like if comparison == "Like" or name.startswith("Arn") else str.__eq__
    results = [any(compare(v, w) for w in wanted) != bool(negated) for v in listed(actual)]
    return all(results) if quantifier == "ForAllValues" else any(results)


def applies(statement, action, resource, context):
    context = {key.lower(): value for key, value in context.items()}
    return (
        covers(statement, "Action", action, str.lower)
        and covers(statement, "Resource", resource)
        and all(
            holds(operator, wanted, context.get(key.lower()))
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    )


def allows(policies, action, resource, context):
    effects = {
        statement["Effect"]
        for policy in policies
        for statement in listed(policy["Statement"])
        if applies(statement, action, resource, context)
    }
    return effects == {"Allow"}
