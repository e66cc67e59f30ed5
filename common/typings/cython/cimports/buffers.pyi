"""What mypy takes the types of kalends_common/kernels/buffers.pxd to be."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = bytes | bytearray | memoryview[Any] | NDArray[np.uint8]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
UInt32s: TypeAlias = NDArray[np.uint32]
UInt64s: TypeAlias = NDArray[np.uint64]
Doubles: TypeAlias = NDArray[np.float64]

MutableBytes: TypeAlias = bytearray | NDArray[np.uint8]
MutableInt32s: TypeAlias = Int32s
MutableInt64s: TypeAlias = Int64s
MutableUInt32s: TypeAlias = UInt32s
MutableUInt64s: TypeAlias = UInt64s
MutableDoubles: TypeAlias = Doubles
