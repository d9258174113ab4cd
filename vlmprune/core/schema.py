"""YAML files read into checked objects."""

from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text

MAX_YAML_CHARACTERS = 100_000
MAX_YAML_DEPTH = 20


class Strict(BaseModel):
    """A record in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Model = TypeVar("Model", bound=BaseModel)


def check(model: type[Model], data: object, where: object) -> Model:
    """Validate `data`, and name each fault by its key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                known = f" (known keys: {', '.join(model.model_fields) or 'none'})" if len(fault["loc"]) == 1 else ""
                faults.append(f"unknown key '{key}'{known}")
            elif fault["type"] == "missing":
                faults.append(f"'{key}' is missing")
            else:
                faults.append(f"{key or 'content'}: {fault['msg']}, not {fault['input']!r:.60}")
        raise UserError(f"{where}: {'; '.join(faults)}.") from error


class _Loader(yaml.SafeLoader):
    """Plain YAML, without repeated keys (the last would win in silence) or aliases (they can explode)."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        if self.depth > MAX_YAML_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_YAML_DEPTH} deep")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, where: object) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise UserError(f"{where} is longer than the limit of {MAX_YAML_CHARACTERS:,} characters.")
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not valid YAML: {error}") from error


def read_yaml(model: type[Model], path: Path) -> Model:
    return check(model, deepcopy(_parsed(read_text(path), path)), path)


_parsed = lru_cache(256)(parse_yaml)  # a report reads the same recipes and grids many times
