-- Books the next free time for an HTTP request to a cluster.
--
-- KEYS: the time at which the last booking ends.
-- ARGV: the seconds between two HTTP requests.
-- Returns: the seconds until the booked time. It is text, because Redis would cut a number down to an integer.

local booked_until, interval = KEYS[1], tonumber(ARGV[1])
local seconds, microseconds = unpack(redis.call('TIME'))
local now = seconds + microseconds / 1e6
local turn = math.max(now, tonumber(redis.call('GET', booked_until) or 0))
local wait = turn - now
redis.call('SET', booked_until, string.format('%.6f', turn + interval), 'EX', math.ceil(wait + interval))
return string.format('%.6f', wait)
