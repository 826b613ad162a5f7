"""Write a pcx module in Python."""

from .context import Context
from .errors import ModuleError
from .messages import Message
from .module import Effect, Module

__all__ = ["Context", "Effect", "Message", "Module", "ModuleError"]
