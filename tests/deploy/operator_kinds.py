"""Stand-ins for the Prometheus Operator's definitions, which no package that we fetch has.

They have only the fields that our manifests use, with the operator's names and types. So they
refuse a misspelled field or a wrong type, and a field that is new to us must be added here.
"""

GROUP = "monitoring.coreos.com"
_TEXT = {"type": "string"}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_DURATION = _TEXT | {"pattern": r"^([0-9]+(ms|[smhdwy]))+$"}


def _table(*required, **fields):
    return {"type": "object", "required": list(required), "properties": fields}


def _list(item):
    return {"type": "array", "items": item}


def _definition(kind, spec):
    plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": _table("spec", spec=spec)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


_ENDPOINT = _table(port=_TEXT, path=_TEXT, interval=_DURATION, scrapeTimeout=_DURATION)
_MONITOR = _table(
    "selector", selector=_table(matchLabels=_LABELS), podMetricsEndpoints=_list(_ENDPOINT)
)
_WAITS = {"for": _DURATION, "keep_firing_for": _DURATION}
_RULE = _table("expr", alert=_TEXT, expr=_TEXT, labels=_LABELS, annotations=_LABELS, **_WAITS)
_RULES = _table(groups=_list(_table("name", name=_TEXT, rules=_list(_RULE))))

DEFINITIONS = [_definition("PodMonitor", _MONITOR), _definition("PrometheusRule", _RULES)]
