-- Frees an idempotency key, if it belongs to that entry.
--
-- KEYS: the idempotency key's own.
-- ARGV: the id of the entry.

if string.match(redis.call('GET', KEYS[1]) or '', '^%S+') == ARGV[1] then redis.call('DEL', KEYS[1]) end
