-- Adds the results of writes to the audit log.
--
-- ARGV: the id of an audit record and its result, any number of times.

for at = 1, #ARGV, 2 do
  local record_id, result = ARGV[at], ARGV[at + 1]
  redis.call('XADD', '$AUDIT', '*', 'of', record_id, 'result', result)
end
