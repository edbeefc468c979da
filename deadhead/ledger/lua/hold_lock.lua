-- Takes, renews or gives up a lock.
--
-- KEYS: the lock.
-- ARGV: the caller's name, and the milliseconds for which the lock is to last. With 0, the caller gives it up.
-- Returns: 0 if another process has the lock, or else 1.

local lock, caller, lifetime = KEYS[1], ARGV[1], ARGV[2]
local holder = redis.call('GET', lock)
if holder and holder ~= caller then return 0 end
if lifetime == '0' then
  redis.call('DEL', lock)
else
  redis.call('SET', lock, caller, 'PX', lifetime)
end
return 1
