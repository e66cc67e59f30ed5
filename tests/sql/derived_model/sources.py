"""The tables that bodies read, their shadows, and the random changes that are made to both.

The shadows are in a database of their own. There `m` has the rows of `m`, and none of them expires,
and `rates` has every version of the lookup table.
"""

from datetime import datetime
from string import Template
from zoneinfo import ZoneInfo

from tests.sql.derived_model.grammar import KEYED_TABLES
from tests.sql.derived_model.periods import (
    DAY_S,
    EARLIEST_S,
    FIRST_ROW_S,
    LAST_ROW_S,
    NOW_S,
    QUIET_S,
    ZONES,
    literal,
    local,
)

_FIRST_SITES = ("a", "b", "c", "d")
_RATE_COLUMNS = "site STRING TAG, cents BIGINT, region STRING, anchor TIMESTAMP, zone STRING"
_HARD_DAYS = ("2024-01-30", "2024-01-31", "2024-02-29", "2024-03-10", "2024-03-31", "2024-04-07")
"""The days that adding a month merges, and those on which one of the zones changes its clock."""
_OUTLYING_S = 15 * DAY_S
"""How far beyond the first rows a later one may lie."""
_FIRST_ROWS = {"m": 60, "p": 30, "e": 30}


class Sources:
    """The sources of one seed. `run` executes a statement, and `shadows` names a database."""

    def __init__(self, run, chance, zone, shadows):
        self._shadows = shadows
        self._run, self._chance, self._zone = run, chance, ZoneInfo(zone)
        self._sites, self._rates = list(_FIRST_SITES), {}
        self._keys = {}
        """For each table, the time and site of each row that was ever written."""
        self.version = 0
        """The number of the present version of `rates`."""
        self.anchors = {}
        """Each anchor that a rate has had, by its seconds, which no other shares."""
        self.expired_before = {}
        """For each table with a ttl, a time that lies between its expired rows and the others."""
        self.changed = set()
        """The tables that have changed since this was last cleared."""

    def add_tables(self, tables):
        for table in sorted(set(tables) - set(self._keys)):
            site = "site STRING TAG" if table in KEYED_TABLES else "site STRING"
            for name, shard in ((table, "60d"), (self._shadow(table), "3650d")):
                columns = f"(time TIMESTAMP, {site}, v BIGINT)"
                self._run(f"CREATE TABLE {name} {columns} WITH (shard_duration = {shard})")
            self._keys[table] = []

    def add_rates(self):
        self._run(f"CREATE TABLE rates ({_RATE_COLUMNS})")
        self._run(f"CREATE TABLE {self._shadow('rates')} (version BIGINT TAG, {_RATE_COLUMNS})")
        self._set_rates(_FIRST_SITES[:-1])

    def resolved(self, plain, version, *, forgets_expired=False):
        """Returns a plain SELECT over the shadows, and over one version of the lookup table."""
        names = {"rates": f"(SELECT * FROM {self._shadow('rates')} WHERE version = {version})"}
        for table in self._keys:
            since_s = self.expired_before.get(table, EARLIEST_S) if forgets_expired else EARLIEST_S
            names |= {f"all_{table}": self._shadow(table), f"since_{table}": literal(since_s)}
            names[table] = table if forgets_expired else self._shadow(table)
        return Template(plain).substitute(names)

    def fill(self):
        for table, keys in self._keys.items():
            if not keys:
                self._write(table, [self._new_key(table) for _ in range(_FIRST_ROWS[table])])

    def flush(self):
        table = self._chance.choice(sorted(self._keys))
        self._run(f"{self._chance.choice(['FLUSH', 'COMPACT'])} {table}")

    def change(self):
        """Makes one change to a table with a time."""
        table = self._chance.choice(sorted(self._keys))
        kinds = [self._insert, self._insert, self._correct, self._correct, self._delete]
        self._chance.choice(kinds)(table)

    def change_rates(self):
        """Changes or deletes a rate, or adds a site with its rate and its first rows."""
        self.changed.add("rates")
        kind = self._chance.choice(["change", "change", "delete", "add"])
        sites = [site for site in _FIRST_SITES if site in self._rates]
        if kind == "add" or len(sites) < 2:
            self._add_site()
            return
        site = self._chance.choice(sites)
        if kind == "change":
            self._set_rates([site])
        else:
            del self._rates[site]
            self._run(f"DELETE FROM rates WHERE site = '{site}'")
            self._note_version()
        # A change to a lookup table dirties nothing, so it shows only once a repair comes.
        table = self._chance.choice(sorted(self._keys))
        self._write(table, [(self._instant(table), site) for _ in range(3)])

    def expire(self):
        """Gives a table a ttl, or a shorter one."""
        table = self._chance.choice(sorted(self._keys))
        before_s = self.expired_before.get(table, FIRST_ROW_S) + self._chance.randint(6, 18) * DAY_S
        self._run(f"ALTER TABLE {table} SET (ttl = {(NOW_S - before_s) // DAY_S}d)")
        self.expired_before[table] = before_s
        self.changed.add(table)

    def _shadow(self, table):
        return f"{self._shadows}.{table}"

    def _insert(self, table):
        self._write(table, [self._new_key(table) for _ in range(self._chance.choice([1, 1, 2, 5]))])

    def _correct(self, table):
        self._write(table, [self._old_key(table)])

    def _delete(self, table):
        self.changed.add(table)
        first_s, site = self._old_key(table)
        end_s = first_s + self._chance.choice([1, 1, 3 * DAY_S, 15 * DAY_S])
        test = f"time >= {literal(first_s)} AND time < {literal(end_s)}"
        if table in KEYED_TABLES and self._chance.random() < 0.8:
            test += f" AND site = '{site}'" if site else " AND site IS NULL"
        for name in (table, self._shadow(table)):
            self._run(f"DELETE FROM {name} WHERE {test}")

    def _write(self, table, keys):
        keys = list(dict.fromkeys(keys))
        self._keys[table] += keys
        self.changed.add(table)
        rows = ", ".join(
            f"({literal(at_s)}, {repr(site) if site else 'NULL'}, {self._chance.randrange(100)})"
            for at_s, site in keys
        )
        for name in (table, self._shadow(table)):
            self._run(f"INSERT INTO {name} VALUES {rows}")

    def _new_key(self, table):
        """Often that of a row in any table, so that joins on equal times find matches."""
        if self._chance.random() < 0.25:
            return self._old_key(table, among=self._chance.choice(sorted(self._keys)))
        return self._instant(table), self._chance.choice([*self._sites, *self._sites, "a", None])

    def _old_key(self, table, among=None):
        first_s = self.expired_before.get(table, EARLIEST_S)
        keys = [key for key in self._keys[among or table] if key[0] > first_s]
        return self._chance.choice(keys) if keys else (self._instant(table), "a")

    def _instant(self, table):
        """Most are at or near the start of a local day, and some of a day that is hard to count."""
        chance, first_s = self._chance, self.expired_before.get(table, EARLIEST_S)
        kinds = ["any"] * 7 + ["hard", *["outlying"] * 2 * bool(self._keys[table])]
        while True:
            day_s = {
                "any": chance.randint(FIRST_ROW_S, LAST_ROW_S),
                "hard": local(chance.choice(_HARD_DAYS), self._zone.key).timestamp(),
                "outlying": chance.choice([FIRST_ROW_S - _OUTLYING_S, LAST_ROW_S])
                + chance.randrange(_OUTLYING_S),
            }[chance.choice(kinds)]
            shown = datetime.fromtimestamp(day_s, self._zone)
            offset_s = chance.choice([0, -1, 600, -600, chance.randrange(DAY_S)])
            at_s = int(shown.replace(hour=0, minute=0, second=0).timestamp()) + offset_s
            if at_s > first_s and (at_s - NOW_S) % DAY_S > QUIET_S:
                return at_s

    def _add_site(self):
        """Every window takes the new rate when it first meets it, since it never changes."""
        site = f"new{len(self._sites)}"
        self._sites.append(site)
        self._rates[site] = rate = self._new_rate(site)
        self._run(f"INSERT INTO rates VALUES ({rate})")
        versions = ", ".join(f"({version}, {rate})" for version in range(self.version + 1))
        self._run(f"INSERT INTO {self._shadow('rates')} VALUES {versions}")
        for table in self._keys:
            self._write(table, [(self._instant(table), site) for _ in range(3)])

    def _set_rates(self, sites):
        self._rates |= {site: self._new_rate(site) for site in sites}
        self._run(f"INSERT INTO rates VALUES {', '.join(f'({self._rates[s]})' for s in sites)}")
        self._note_version()

    def _note_version(self):
        self.version += 1
        rows = ", ".join(f"({self.version}, {rate})" for rate in self._rates.values())
        self._run(f"INSERT INTO {self._shadow('rates')} VALUES {rows}")

    def _new_rate(self, site):
        chance, second = self._chance, len(self.anchors)
        day, hour, zone = (
            chance.choice([1, 10, 31]),
            chance.choice([0, 2, 23]),
            chance.choice(ZONES),
        )
        anchor = self.anchors[second] = local(f"2024-01-{day:02} {hour:02}:00:{second:02}", zone)
        return (
            f"'{site}', {chance.randint(1, 9)}, '{chance.choice('ab')}', "
            f"{literal(anchor.timestamp())}, '{zone}'"
        )
