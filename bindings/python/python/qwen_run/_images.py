"""Images as Python programs have them."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import InputError

_MAX_BYTES = 64 << 20


def contents(image: object) -> bytes:
    """The file of a path, of bytes, or of one of Pillow's images."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        try:
            with open(image, "rb") as file:
                return file.read(_MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the image {image!r:.80}: {error}") from error
    if hasattr(image, "getexif") and hasattr(image, "convert"):
        saved = io.BytesIO()
        image.convert("RGBA").save(saved, "PNG", compress_level=1, exif=image.getexif())
        return saved.getvalue()
    raise InputError(f"an image is {image!r:.40}; give a path, bytes or one of Pillow's images")


def all_contents(images: object) -> list[bytes]:
    return [contents(it) for it in (images if isinstance(images, list | tuple) else [images])]


def encoded(messages: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    """Messages whose `images` are base64. A string is that already, as messages may come from anyone."""

    def of_message(message: Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(message, Mapping) or not isinstance(message.get("images"), list | tuple):
            return message
        each = [it if isinstance(it, str) else base64.b64encode(contents(it)).decode() for it in message["images"]]
        return {**message, "images": each}

    return [of_message(it) for it in messages] if isinstance(messages, list | tuple) else messages
