"""Numbers and names as people type them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from sidelong.errors import suggestion

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?([km%]?)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([, '\u00a0\u202f])\d{3}(\1\d{3})*")
_SCALES: dict[str, int | Decimal] = {"": 1, "k": 1000, "m": 1_000_000, "%": Decimal("0.01")}


def number(value: Any) -> Any:
    """The number that `value` spells (`5e5`, `500_000`, `500,000`, `500k`), or else `value`."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower().replace("\u2212", "-")
    text = re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else re.sub(r"(?<=\d)_(?=\d)", "", text)
    match = _NUMBER.fullmatch(text)
    if not match:
        return value
    exact = Decimal(match[1]) * _SCALES[match[2]]
    return int(exact) if exact == exact.to_integral_value() else float(exact)


def _real(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str) and re.fullmatch(r"\d+,\d+", value) and not _GROUPED.fullmatch(value):
        raise ValueError(f"{value!r} has a comma; write decimals with a point, and lists in [brackets]")
    return number(value)


class Dotted(float):
    """A number typed like 500.000, which in much of the world means 500,000."""


def _whole(value: Any) -> Any:
    if isinstance(value, Dotted):
        raise ValueError(f"{value:.3f} is ambiguous; write {value * 1000:.0f} or {value:.0f}")
    return _real(value)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0, le=10**12)]
Count = Annotated[Whole, Field(ge=1)]
Real = Annotated[float, BeforeValidator(_real), Field(allow_inf_nan=False)]
Weight = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Ratio = Annotated[Real, Field(ge=0, lt=1)]
AnyCase = BeforeValidator(_lower)


def key_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


class Section(BaseModel):
    """A group of settings. Keys may be in any letter case, and unknown ones are refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def expand(cls, value: Any) -> Any:
        """The mapping that a short form, such as a bare name, stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.expand(value)
        if not isinstance(value, dict):
            return value
        tidy: dict[str, Any] = {}
        for key, item in value.items():
            name = key_name(key)
            if name not in cls.model_fields:
                raise ValueError(unknown_key(key, cls.model_fields))
            if name in tidy:
                raise ValueError(f"duplicate key {key!r}")
            default = cls.model_fields[name].default
            blank = item is None and (isinstance(default, Section) or name == "description")
            tidy[name] = default if blank else item
        return tidy


def unknown_key(key: object, fields: Mapping[str, FieldInfo]) -> str:
    """A message with the key that was probably meant: one inside a section, or one spelt alike."""
    name = key_name(key).replace("learning_rate", "lr")
    sections = {outer: type(f.default) for outer, f in fields.items() if isinstance(f.default, Section)}
    if inside := [f"'{outer}.{name}'" for outer, kind in sections.items() if name in kind.model_fields]:
        return f"unknown key {key!r}. Did you mean {' or '.join(inside)}?"
    others = " Put the arguments of your own code under `kwargs`." * ("kwargs" in fields)
    return f"unknown key {key!r}." + (suggestion(name, fields) or f" Known: {', '.join(fields)}.{others}")
