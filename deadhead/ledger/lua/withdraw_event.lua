-- Removes an event that no worker has read, and returns 1 if it has.
--
-- ARGV: the consumer group and the id of the entry.

local read = redis.pcall('XPENDING', '$EVENTS', ARGV[1], ARGV[2], ARGV[2], 1)
if not read.err and #read > 0 then return 0 end
return redis.call('XDEL', '$EVENTS', ARGV[2])
