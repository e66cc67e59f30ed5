"""Who may read `/metrics`, on every role. They name all databases, so it takes READ on them all."""

from kalends_common.access.principal import Principal
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.users import Right
from kalends_common.monitoring import metrics


def scrape(principal: Principal, catalog: Catalog) -> bytes:
    principal.check(catalog, Right.READ, None)
    return metrics.exposition()
