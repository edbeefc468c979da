-- Adds the results of writes to the audit log.
--
-- ARGV: the id of an audit record and its result, any number of times.

for at = 1, #ARGV, 2 do
  redis.call('XADD', '$AUDIT', '*', 'of', ARGV[at], 'result', ARGV[at + 1])
end
