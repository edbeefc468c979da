-- Stores values, in their order, for as long as the total size of their family stays within a limit.
--
-- A hash has the size of each value, and their `total`. Redis expires a value without telling anyone, so each value
-- also has a time at which to check whether it is still there.
--
-- KEYS: the hash of sizes, the sorted set of check times, and then the key of each value.
-- ARGV: the lifetime in seconds, the limit in bytes, and then each value.
-- Returns: how many of the values were stored.

local sizes, checks = KEYS[1], KEYS[2]
local lifetime, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
local now = tonumber(redis.call('TIME')[1])

-- Take the values that have expired off the total. A value that is still there is checked again within an hour.
for _, key in ipairs(redis.call('ZRANGEBYSCORE', checks, '-inf', now, 'LIMIT', 0, 1000)) do
  local seconds_left = redis.call('TTL', key)
  if seconds_left >= 0 then
    redis.call('ZADD', checks, now + math.min(seconds_left, 3600) + 1, key)
  else
    redis.call('HINCRBY', sizes, 'total', 0 - redis.call('HGET', sizes, key))
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', checks, key)
  end
end

local stored = 0
for at = 3, #KEYS do
  local key, value = KEYS[at], ARGV[at]
  local growth = #value - (redis.call('HGET', sizes, key) or 0)
  if growth > 0 and growth + (redis.call('HGET', sizes, 'total') or 0) > limit then break end
  -- A value that is there already never has its life shortened.
  redis.call('SET', key, value, 'EX', math.max(lifetime, redis.call('TTL', key)))
  redis.call('HSET', sizes, key, #value)
  redis.call('HINCRBY', sizes, 'total', growth)
  redis.call('ZADD', checks, now + lifetime + 1, key)
  stored = stored + 1
end
return stored
