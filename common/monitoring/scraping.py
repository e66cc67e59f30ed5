"""Who may read `/metrics`, on every role. They name all databases, so it takes READ on them all."""

from common.access.principal import Principal
from common.access.users import Right
from common.catalog import Catalog
from common.monitoring import metrics


def scrape(principal: Principal, catalog: Catalog) -> bytes:
    principal.check(catalog, Right.READ, None)
    return metrics.exposition()
