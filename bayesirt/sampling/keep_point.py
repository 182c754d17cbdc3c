"""What nutpie calls to store a draw. It has a file to itself so that its compiled code hangs on no other source."""

from functools import partial
from typing import Any

from numba.types import CPointer, float64, int64, uint64, voidptr

from bayesirt.compiling import c_function


@partial(c_function, int64(uint64, uint64, CPointer(float64), CPointer(float64), voidptr))
def keep_point(size: int, _: int, point: Any, out: Any, __: Any) -> int:
    for at in range(size):
        out[at] = point[at]
    return 0
