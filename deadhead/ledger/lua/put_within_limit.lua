-- Stores values while their total size is within a limit, and returns how many it has stored.
--
-- Redis expires a value without a word, so each value has a time at which to check whether it is still there.
--
-- KEYS: the hash of sizes, the sorted set of check times, and then the key of each value.
-- ARGV: the lifetime in seconds, the limit in bytes, and then each value.

local sizes, checks = KEYS[1], KEYS[2]
local now, lifetime, limit = tonumber(redis.call('TIME')[1]), tonumber(ARGV[1]), tonumber(ARGV[2])
for _, name in ipairs(redis.call('ZRANGEBYSCORE', checks, '-inf', now, 'LIMIT', 0, 1000)) do
  local left = redis.call('TTL', name)
  if left >= 0 then
    redis.call('ZADD', checks, now + math.min(left, 3600) + 1, name)
  else
    redis.call('HINCRBY', sizes, 'total', 0 - redis.call('HGET', sizes, name))
    redis.call('HDEL', sizes, name)
    redis.call('ZREM', checks, name)
  end
end
for at = 3, #KEYS do
  local blob, value = KEYS[at], ARGV[at]
  local growth = #value - (redis.call('HGET', sizes, blob) or 0)
  if growth > 0 and growth + (redis.call('HGET', sizes, 'total') or 0) > limit then return at - 3 end
  redis.call('SET', blob, value, 'EX', math.max(lifetime, redis.call('TTL', blob)))
  redis.call('HSET', sizes, blob, #value)
  redis.call('HINCRBY', sizes, 'total', growth)
  redis.call('ZADD', checks, now + lifetime + 1, blob)
end
return #KEYS - 2
