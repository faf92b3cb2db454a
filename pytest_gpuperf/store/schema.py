"""The stored format as a JSON Schema, which `make schema` writes to docs/baseline.schema.json."""

import json
from typing import Any

import msgspec

from pytest_gpuperf.records.document import FORMAT, VERSION, Document


def schema() -> dict[str, Any]:
    found = msgspec.json.schema(Document)
    document = found["$defs"]["Document"]
    document["properties"] |= {"format": {"const": FORMAT}, "version": {"enum": list(range(1, VERSION + 1))}}
    document["required"] = ["format", "version", *document["required"]]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1))
