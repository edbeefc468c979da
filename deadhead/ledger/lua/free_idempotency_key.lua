-- Frees an idempotency key, if it belongs to the given entry of the stream.
--
-- KEYS: the Redis key for the idempotency key. Its value starts with the id of the first entry that had it.
-- ARGV: the id of the entry.

local key, entry_id = KEYS[1], ARGV[1]
local first_id = string.match(redis.call('GET', key) or '', '^%S+')
if first_id == entry_id then redis.call('DEL', key) end
