-- Takes notices out of a destination's outbox. A notice that was replaced since the caller read it stays.
--
-- KEYS: the destination's two hashes.
-- ARGV: the destination, and then for each notice its field in the hash and its JSON as the caller has read it.

local destination = ARGV[1]
for at = 2, #ARGV, 2 do
  local field, as_read = ARGV[at], ARGV[at + 1]
  for _, box in ipairs(KEYS) do
    if redis.call('HGET', box, field) == as_read then redis.call('HDEL', box, field) end
  end
end
local is_empty = redis.call('EXISTS', unpack(KEYS)) == 0
if is_empty then redis.call('SREM', '$OUTBOXES', destination) end
