"""Samples of what Redis has held in each format, in tests/ledger. Never edit one: every version must open it."""

import base64
import json
from pathlib import Path

FOLDER = Path(__file__).parent / "ledger"
_RECORDS = "deadhead:objects"
"""The one key whose values are not text. A sample has them in base64."""


def sample(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def load(redis, keys):
    for name, (kind, value) in keys.items():
        match kind:
            case "string":
                redis.set(name, value)
            case "hash" if name == _RECORDS:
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
    return {name: [kind := redis.type(name), _value(redis, name, kind)] for name in sorted(redis.keys("deadhead:*"))}


def _value(redis, name, kind):
    match kind:
        case "string":
            return redis.get(name)
        case "hash" if name == _RECORDS:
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
