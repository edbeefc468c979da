-- Hands unread entries to one consumer. redis-py cannot parse the reply of a forced XCLAIM.
--
-- ARGV: the arguments of XCLAIM.

return redis.call('XCLAIM', '$EVENTS', unpack(ARGV))
