from typing import TypeAlias

uint128_t: TypeAlias = int
