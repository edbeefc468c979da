"""Looks instances up in the Kyma broker's PostgreSQL database, in a read-only transaction.

A policy with `databaseUrl` uses this in place of the Kyma broker's `/runtimes`. The shoot's name is in the data of an
instance's last operation. The tables of 2023 do not link an instance to that operation, so they give no name.
"""

import math

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten
from deadhead.features.shoots.kyma.credentials import read_secret
from deadhead.features.shoots.kyma.records import KymaTarget
from deadhead.schema.policy.kyma import Kyma

_COLUMNS = "SELECT i.instance_id AS id, i.runtime_id, i.service_plan_id AS plan_id"
_SHOOT_NAME = "o.data::json ->> 'shoot_name'"
_WITH_NAMES = (
    f"{_COLUMNS}, coalesce({_SHOOT_NAME}, '') AS shoot_name"
    " FROM instances i LEFT JOIN operations o ON o.id = i.last_operation_id"
)
_BY_ID = "WHERE i.runtime_id = ANY(%(ids)s) ORDER BY 1"
_BY_NAME = f"WHERE {_SHOOT_NAME} = %(name)s ORDER BY 1"
_HAS_NAMES = "SELECT 1 FROM pg_attribute WHERE attrelid = 'instances'::regclass AND attname = 'last_operation_id'"


class Database:
    """The client of the Kyma broker's database. The router makes one for each lookup, which opens one connection."""

    def __init__(self, url: str, settings: Kyma) -> None:
        self._url = url
        self._password_file = settings.database_password_file
        self._timeout = settings.timeout

    def instances(self, runtime_ids: list[str], shoot_name: str) -> list[KymaTarget]:
        """List the instances that have one of the runtime ids or, if no id is given, the shoot's name."""
        try:
            import psycopg
            from psycopg.rows import dict_row
        except ImportError:
            raise Permanent("shoots.kyma.databaseUrl needs Deadhead's `postgres` extra") from None

        password = read_secret(self._password_file) if self._password_file else None
        seconds = math.ceil(self._timeout)
        milliseconds = math.ceil(self._timeout * 1000)
        try:
            with psycopg.connect(
                self._url,
                password=password,
                row_factory=dict_row,
                connect_timeout=seconds,
                # The server enforces the statement's limit. These two end the wait if the server itself is lost.
                keepalives_idle=seconds,
                tcp_user_timeout=milliseconds,
            ) as connection:
                connection.read_only = True
                connection.execute("SELECT set_config('statement_timeout', %s, true)", [str(milliseconds)])
                has_names = connection.execute(_HAS_NAMES).fetchone() is not None
                if has_names:
                    query = f"{_WITH_NAMES} {_BY_ID if runtime_ids else _BY_NAME}"
                elif runtime_ids:
                    query = f"{_COLUMNS} FROM instances i {_BY_ID}"
                else:
                    return []
                return [
                    KymaTarget(**row) for row in connection.execute(query, {"ids": runtime_ids, "name": shoot_name})
                ]
        except psycopg.Error as error:
            first_line, _, _ = str(error).partition("\n")
            # A ProgrammingError is a missing table or privilege, or a bad URL, which no retry mends.
            error_class = Permanent if isinstance(error, psycopg.ProgrammingError) else Transient
            raise error_class(f"cannot look up instances in the broker's database: {shorten(first_line)}") from None
