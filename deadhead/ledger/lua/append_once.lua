-- Appends an event to the stream, unless its idempotency key was seen before.
--
-- KEYS: the Redis key for the idempotency key.
-- ARGV: the event's signature, the seconds for which the key is remembered, and then the entry's fields and values.
-- Returns: `ID SIGNATURE` of the first event that had the idempotency key, which may be this event.

local key, signature, lifetime = KEYS[1], ARGV[1], ARGV[2]
local earlier = redis.call('GET', key)
if earlier then return earlier end

local entry_id = redis.call('XADD', '$EVENTS', '*', unpack(ARGV, 3))
local first_use = entry_id .. ' ' .. signature
redis.call('SET', key, first_use, 'EX', lifetime)
return first_use
