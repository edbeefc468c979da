-- Books the next free time for a request to a cluster, and returns the seconds until then.
--
-- KEYS: the time at which the last booking ends.
-- ARGV: the seconds between two requests.

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local turn = math.max(now, tonumber(redis.call('GET', KEYS[1]) or 0))
redis.call('SET', KEYS[1], string.format('%.6f', turn + ARGV[1]), 'EX', math.ceil(turn - now + ARGV[1]))
return string.format('%.6f', turn - now)
