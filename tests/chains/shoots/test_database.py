"""Looking instances up in the Kyma broker's database, on a real PostgreSQL with the tables of 2023 and of today."""

import time

import psycopg
import pytest

from deadhead.base.errors import Permanent, Transient
from deadhead.base.processes import free_port
from deadhead.features.shoots.kyma.database import Database
from deadhead.features.shoots.kyma.marks import PROVISIONER_ID
from deadhead.features.shoots.kyma.records import KymaTarget
from deadhead.features.shoots.kyma.router import Router
from deadhead.fleet.snapshot import Snapshot
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.kyma import plant_kyma_shoot
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.kyma import Kyma

OF_2023 = """
CREATE TABLE instances (
    instance_id varchar(255) PRIMARY KEY, runtime_id varchar(255) NOT NULL, service_plan_id varchar(255) NOT NULL);
INSERT INTO instances VALUES
    ('a', 'runtime-twins', 'plan-a'), ('b', 'runtime-twins', 'plan-b'), ('c', 'other', 'plan-c'), ('d', '', 'plan-d');
"""
OF_TODAY = f"""{OF_2023}
ALTER TABLE instances ADD last_operation_id varchar(255);
UPDATE instances SET last_operation_id = 'op-' || instance_id;
CREATE TABLE operations (id varchar(255) PRIMARY KEY, data json NOT NULL);
INSERT INTO operations VALUES
    ('op-a', '{{"shoot_name": "twins"}}'), ('op-c', '{{}}'), ('op-d', '{{"shoot_name": "named"}}'),
    ('older', '{{"shoot_name": "earlier"}}');
"""


@pytest.fixture
def sql(postgres):
    """Runs SQL in a database that starts empty."""
    with psycopg.connect(postgres.url, password=postgres.password, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection.execute


@pytest.fixture
def password_file(postgres, tmp_path):
    (tmp_path / "password").write_text(f"{postgres.password}\r\n")
    return tmp_path / "password"


@pytest.fixture
def settings(postgres, password_file):
    return Kyma(broker_url="http://keb", database_url=postgres.url, database_password_file=password_file)


@pytest.fixture
def database(settings):
    return Database(settings.database_url, settings)


@pytest.mark.parametrize(
    ("tables", "ids", "name", "expected"),
    [
        (OF_2023, ["runtime-twins"], "twins", ["a", "b"]),
        (OF_2023, [], "named", []),
        (OF_TODAY, ["runtime-twins", "other"], "named", ["a", "b", "c"]),
        (OF_TODAY, ["x' OR '1'='1"], "named", []),
        (OF_TODAY, [], "named", ["d"]),
        (OF_TODAY, [], "name%", []),
        (OF_TODAY, [], "earlier", []),
    ],
    ids=lambda value: {OF_2023: "2023", OF_TODAY: "today"}.get(str(value), str(value)),
)
def test_instances_are_found_by_runtime_id_or_else_by_exact_name(sql, database, tables, ids, name, expected):
    sql(tables)

    assert [instance.id for instance in database.instances(ids, name)] == expected


def test_a_row_has_all_that_the_broker_needs(sql, database):
    sql(OF_TODAY)

    assert database.instances([], "twins") == [
        KymaTarget(id="a", runtime_id="runtime-twins", plan_id="plan-a", shoot_name="twins")
    ]


def test_a_missing_table_is_a_permanent_error(sql, database):
    with pytest.raises(Permanent, match='"instances" does not exist'):
        database.instances([], "named")


def test_a_lookup_that_waits_for_a_lock_times_out(sql, settings):
    sql(OF_TODAY)
    impatient = Database(settings.database_url, settings.model_copy(update={"timeout": 2}))
    sql("BEGIN; LOCK instances")

    with pytest.raises(Transient, match="statement timeout"):
        impatient.instances([], "named")

    sql("ROLLBACK")


def test_a_wrong_password_is_an_error_that_does_not_quote_it(database, password_file):
    password_file.write_text("a-wrong-one")

    with pytest.raises(Transient, match="password authentication failed") as failure:
        database.instances([], "named")

    assert "a-wrong-one" not in str(failure.value)


def test_the_transaction_is_read_only(sql, database):
    # Reading this view advances a sequence, which is a write.
    sql("CREATE SEQUENCE reads")
    sql("CREATE VIEW instances AS SELECT nextval('reads')::text instance_id, 'r' runtime_id, 'p' service_plan_id")

    with pytest.raises(Transient, match="read-only transaction"):
        database.instances(["r"], "named")


def test_a_shoot_is_routed_by_the_database_alone(sql, postgres, plane, admin, namespace, monkeypatch):
    sql(OF_TODAY)
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    # Nothing listens at the Kyma broker's URL.
    kyma = {"brokerUrl": f"http://127.0.0.1:{free_port()}", "databaseUrl": postgres.url}
    shoots = {"namespaces": [namespace], "maxAge": "1h", "kyma": kyma}
    clusters = {"default": {"kubeconfig": str(plane.kubeconfig)}}
    policy = validate(Policy, {"clusters": clusters, "shoots": shoots}, "policy")
    router = Router(Snapshot.of(policy), time.time())

    by_id = router.route(plant_kyma_shoot(admin, namespace, "twins"))
    by_name = router.route(plant_shoot(admin, namespace, "named"))
    with_empty_id = router.route(plant_kyma_shoot(admin, namespace, "empty", annotations={PROVISIONER_ID: ""}))

    assert [target.id for target in by_id.targets] == ["a", "b"]
    assert [target.id for target in by_name.targets] == ["d"]
    assert with_empty_id.rule == "kyma.no-route"
