-- Returns a new id in the order of the stream. Only XADD makes ids, so this adds an entry and removes it at once.

local id = redis.call('XADD', '$EVENTS', '*', 'json', '')
redis.call('XDEL', '$EVENTS', id)
return id
