-- Appends an event unless its idempotency key was seen before. Returns the first entry's id and mark.
--
-- KEYS: the idempotency key's own.
-- ARGV: the event's mark, the seconds for which the key is remembered, and then the entry's fields and values.

local first = redis.call('GET', KEYS[1])
if first then return first end
first = redis.call('XADD', '$EVENTS', '*', unpack(ARGV, 3)) .. ' ' .. ARGV[1]
redis.call('SET', KEYS[1], first, 'EX', ARGV[2])
return first
