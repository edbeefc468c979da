-- Takes or renews a lock, and returns 1 if the caller has it.
--
-- KEYS: the lock.
-- ARGV: the caller's name, and the milliseconds for which the lock lasts. With 0, the caller gives it up.

local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
