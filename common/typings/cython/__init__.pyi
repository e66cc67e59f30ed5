"""What mypy takes Cython's pure-Python mode to be. Add a name here when a kernel needs it.

Cython's own hints make most of its types variables, which mypy refuses in an annotation.
"""

import builtins
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")

bint: TypeAlias = bool
char: TypeAlias = builtins.int
uchar: TypeAlias = builtins.int
int: TypeAlias = builtins.int
size_t: TypeAlias = builtins.int
Py_ssize_t: TypeAlias = builtins.int
double: TypeAlias = float
void: TypeAlias = None

# mypy does not check what a pointer points to.
p_uchar: TypeAlias = Any
p_const_char: TypeAlias = Any
p_const_uchar: TypeAlias = Any
p_void: TypeAlias = Any
pointer: Any
NULL: Any

class _GilState(AbstractContextManager[None, None]):
    def __call__(self, function: _T, /) -> _T: ...
    def __exit__(self, *exception: object) -> None: ...

nogil: _GilState
gil: _GilState

def cclass(class_: _T, /) -> _T: ...
def cfunc(function: _T, /) -> _T: ...
def final(class_: _T, /) -> _T: ...
def inline(function: _T, /) -> _T: ...
def boundscheck(on: bool, /) -> Callable[[_T], _T]: ...
def exceptval(value: object = ..., /, *, check: bool = ...) -> Callable[[_T], _T]: ...
def address(value: object, /) -> Any: ...
def cast(type_: type[_T], value: object, /) -> _T: ...
def declare(type_: type[_T], value: object = ..., /, *, visibility: str = ...) -> _T: ...
def struct(**members: object) -> Any: ...
def sizeof(type_: object, /) -> builtins.int: ...
