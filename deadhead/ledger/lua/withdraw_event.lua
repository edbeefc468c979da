-- Removes an event from the stream, unless a worker has read it.
--
-- ARGV: the consumer group and the id of the entry.
-- Returns: 1 if the entry was removed, or else 0.

local group, entry_id = ARGV[1], ARGV[2]
-- This is an error if no worker has created the group yet, and then no worker has read the entry either.
local pending = redis.pcall('XPENDING', '$EVENTS', group, entry_id, entry_id, 1)
local has_been_read = not pending.err and #pending > 0
if has_been_read then return 0 end
return redis.call('XDEL', '$EVENTS', entry_id)
