"""`flex_attention` as the plain operators that define it, so that it can be a reference."""

import sys
from typing import Any

from lanekit.model.undo import Undo

_MODULE = "torch.nn.attention.flex_attention"


def keep_operator(undo: Undo) -> None:
    names = "flex_attention_hop", "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG"
    undo.keep_attributes(sys.modules.get(_MODULE), *names)


def use_plain_operators(undo: Undo) -> None:
    """No mode sees into its operator, which takes gradients only of what Dynamo has traced."""
    module: Any = sys.modules.get(_MODULE)
    keep_operator(undo)
    if hasattr(module, "flex_attention_hop"):
        definitions = sys.modules["torch._higher_order_ops.flex_attention"]
        module.flex_attention_hop = definitions.math_attention
    if hasattr(module, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG"):  # or it imports and runs Dynamo
        module._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG = True
