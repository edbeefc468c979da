-- Keeps existing backups in Redis until a new archive has them.
--
-- KEYS: the key of each backup.

local now = tonumber(redis.call('TIME')[1])

for _, key in ipairs(KEYS) do
  -- A backup that has no expiry is waiting already, and one that has expired needs nothing.
  local seconds_left = redis.call('TTL', key)
  if seconds_left >= 0 then
    redis.call('PERSIST', key)
    redis.call('ZADD', '$BACKUPS_TO_ARCHIVE', now + seconds_left, key)
  end
end
