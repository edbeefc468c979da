-- Hands unread entries of the stream to one consumer. This is a script only because redis-py cannot parse the reply
-- of a forced XCLAIM.
--
-- ARGV: the arguments of XCLAIM that follow the stream's name.

return redis.call('XCLAIM', '$EVENTS', unpack(ARGV))
