"""Finding the keys of a document that its type does not have, which msgspec would pass over."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from gpudoctor.model.errors import suggestion

_type_info = functools.cache(inspect.type_info)


def first_unknown_key(document: object, model: type[msgspec.Struct]) -> str | None:
    """A phrase that names the key and suggests the right one."""
    return next(_unknown_keys(document, _type_info(model), ""), None)


def _unknown_keys(value: Any, kind: inspect.Type, place: str) -> Iterator[str]:
    if isinstance(kind, inspect.Metadata):
        yield from _unknown_keys(value, kind.type, place)
    elif isinstance(kind, inspect.UnionType):
        for member in kind.types:
            yield from _unknown_keys(value, member, place)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        yield from _unknown_fields(value, kind, place)
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            yield from _unknown_keys(item, kind.value_type, f"{place}.{key}")
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        for position, item in enumerate(value):
            yield from _unknown_keys(item, kind.item_type, f"{place}[{position}]")


def _unknown_fields(value: dict[str, Any], kind: inspect.StructType, place: str) -> Iterator[str]:
    if kind.tag_field and value.get(kind.tag_field) != kind.tag:
        return
    fields = {field.encode_name: field.type for field in kind.fields}
    for key, item in value.items():
        if key in fields and isinstance(item, dict | list):
            yield from _unknown_keys(item, fields[key], f"{place}.{key}")
        elif key not in fields and key != kind.tag_field:
            within = f" in {place.removeprefix('.')}" if place else ""
            yield f"there is no key {key!r}{within}; {suggestion(key, fields)}"
