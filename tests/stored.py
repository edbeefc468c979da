"""Samples of what Redis has held in each format, in tests/ledger. Never edit one: every version must open it."""

import base64
import json
from pathlib import Path

FOLDER = Path(__file__).parent / "ledger"
_OBJECT_RECORDS = "deadhead:objects"
"""The one key whose values are not text. A sample has them in base64."""


def sample(name):
    """Read a sample. Its `keys` are in the form that `load` takes."""
    return json.loads((FOLDER / f"{name}.json").read_text())


def load(redis, keys):
    """Write keys to Redis. Each is given by its name, as a pair of its Redis type and its value."""
    for name, (redis_type, value) in keys.items():
        match redis_type:
            case "string":
                redis.set(name, value)
            case "hash" if name == _OBJECT_RECORDS:
                redis.hset(name, mapping={field: base64.b64decode(text) for field, text in value.items()})
            case "hash":
                redis.hset(name, mapping=value)
            case "set":
                redis.sadd(name, *value)
            case "list":
                redis.rpush(name, *value)
            case "zset":
                redis.zadd(name, value)
            case "stream":
                for entry_id, fields in value:
                    redis.xadd(name, fields, id=entry_id)


def dump(redis):
    """Return Deadhead's keys in the form that `load` takes."""
    keys = {}
    for name in sorted(redis.keys("deadhead:*")):
        redis_type = redis.type(name)
        keys[name] = [redis_type, _read_value(redis, name, redis_type)]
    return keys


def _read_value(redis, name, redis_type):
    match redis_type:
        case "string":
            return redis.get(name)
        case "hash" if name == _OBJECT_RECORDS:
            fields = sorted(redis.hkeys(name))
            stored = redis.execute_command("HMGET", name, *fields, NEVER_DECODE=True)
            return {field: base64.b64encode(raw).decode() for field, raw in zip(fields, stored, strict=True)}
        case "hash":
            return redis.hgetall(name)
        case "set":
            return sorted(redis.smembers(name))
        case "list":
            return redis.lrange(name, 0, -1)
        case "zset":
            return dict(redis.zrange(name, 0, -1, withscores=True))
        case "stream":
            return [list(entry) for entry in redis.xrange(name)]
