-- Returns a new id in the order of the stream, and leaves no entry.

local id = redis.call('XADD', '$EVENTS', '*', 'json', '')
redis.call('XDEL', '$EVENTS', id)
return id
