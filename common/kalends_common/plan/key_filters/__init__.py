"""What a dynamic filter says: the keys that a query may still need.

A filter may keep a key in vain. It never rules out one that it was built to keep.
"""

from kalends_common.plan.key_filters.building import from_keys
from kalends_common.plan.key_filters.key_filter import FilterKind, KeyFilter
from kalends_common.plan.key_filters.threshold import TopKThreshold
from kalends_common.plan.key_filters.updates import Ack, AckOutcome, Unregister, Update

__all__ = [
    "Ack",
    "AckOutcome",
    "FilterKind",
    "KeyFilter",
    "TopKThreshold",
    "Unregister",
    "Update",
    "from_keys",
]
