"""A chat is a list of messages, each a mapping with a ``role`` and its ``content``."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def is_chat(value: Any) -> bool:
    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
    return is_list and all(isinstance(part, Mapping) and "role" in part for part in value)


def as_prose(text: Any) -> str:
    """A text as it is, or a chat with a paragraph for each message."""
    if not is_chat(text):
        return str(text)
    return "\n\n".join(f"{message['role']}: {message.get('content')}" for message in text)
