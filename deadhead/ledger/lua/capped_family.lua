-- Defines the functions that keep the total size of a family of values within a limit.
--
-- A family is a table that names two keys. The hash `sizes` has the size of each value, and their `total`. Redis expires
-- a value without telling anyone, so the sorted set `checks` has a time at which to check whether it is still there.

local now = tonumber(redis.call('TIME')[1])

local function remove(family, key)
  redis.call('HINCRBY', family.sizes, 'total', 0 - (redis.call('HGET', family.sizes, key) or 0))
  redis.call('HDEL', family.sizes, key)
  redis.call('ZREM', family.checks, key)
  redis.call('DEL', key)
end

-- Takes the values that have expired off the total. A value that is still there is checked again within an hour.
local function forget_expired(family)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', family.checks, '-inf', now, 'LIMIT', 0, 1000)) do
    local seconds_left = redis.call('TTL', key)
    if seconds_left == -2 then
      remove(family, key)
    else
      local wait = seconds_left == -1 and 3600 or math.min(seconds_left, 3600)
      redis.call('ZADD', family.checks, now + wait + 1, key)
    end
  end
end

-- Stores a value that counts as `size` bytes, and returns true. Returns false if it does not fit within the limit.
local function put(family, key, value, size, lifetime, limit)
  local growth = size - (redis.call('HGET', family.sizes, key) or 0)
  if growth > 0 and growth + (redis.call('HGET', family.sizes, 'total') or 0) > limit then return false end
  -- A value that is there already never has its life shortened.
  redis.call('SET', key, value, 'EX', math.max(lifetime, redis.call('TTL', key)))
  redis.call('HSET', family.sizes, key, size)
  redis.call('HINCRBY', family.sizes, 'total', growth)
  redis.call('ZADD', family.checks, now + lifetime + 1, key)
  return true
end
