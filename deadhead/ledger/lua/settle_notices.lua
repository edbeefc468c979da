-- Takes notices out of a destination's outbox. A notice that was replaced in the meantime stays.
--
-- KEYS: the destination's two hashes.
-- ARGV: the destination, and then the name of each notice and the notice as it was taken.

for at = 2, #ARGV, 2 do
  for _, box in ipairs(KEYS) do
    if redis.call('HGET', box, ARGV[at]) == ARGV[at + 1] then redis.call('HDEL', box, ARGV[at]) end
  end
end
if redis.call('EXISTS', unpack(KEYS)) == 0 then redis.call('SREM', '$OUTBOXES', ARGV[1]) end
