"""The kernels: compiled functions over buffers, for work that must touch each row or byte.

Each module here is written in Cython's pure-Python mode, and compiled when Kalends is installed.
A kernel releases the GIL, and knows no catalog, socket or file. `buffers.pxd` names the types of
the buffers, and "A kernel" in docs/architecture.md says how to write one.
"""

from kalends_common.compiled import require_compiled_kernels

require_compiled_kernels()
