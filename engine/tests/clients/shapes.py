"""What the tests ask for, and what the scripted models say."""

import base64
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

THOUGHT = "Okay [ maybe𩸽?"
QUESTION: list[Any] = [{"role": "user", "content": "森さんは傘を3,960円で買った。"}]
PHOTO = Path(__file__).parents[2] / "examples/payments/photo.jpg"
PHOTO_DATA = base64.b64encode(PHOTO.read_bytes()).decode()

# No mask can keep any two strings apart, and the scripted models repeat themselves.
UNIQUE: dict[str, Any] = {"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True}


class Item(BaseModel):
    name: str
    yen: int = Field(ge=1, le=9999)


class Receipt(BaseModel):
    shop: str | None
    paid_by: Literal["現金", "カード"]
    items: list[Item] = Field(min_length=1, max_length=2)


class Weather(BaseModel):
    city: Literal["Tokyo"]


class Payment(BaseModel):
    """The model `seer` fills this in if it is shown an image."""

    person: str
    date: str
    yen: int
