-- Returns all that one round of the scheduler needs: the next due time, the jobs in flight, each lane that has due
-- jobs with the first of them, the number of Celery's messages, the failing clusters, and the live processes.
--
-- KEYS: Celery's queue.
-- ARGV: the time, and the most jobs to name for each lane.

local now, lanes = ARGV[1], {}
for _, lane in ipairs(redis.call('ZRANGEBYSCORE', '$LANES', '-inf', now)) do
  local head = redis.call('ZRANGE', '$DUE_IN_LANE:' .. lane, 0, 0, 'WITHSCORES')
  if #head == 0 then
    redis.call('ZREM', '$LANES', lane)
  else
    redis.call('ZADD', '$LANES', head[2], lane)
    lanes[#lanes + 1] = {lane, redis.call('ZRANGEBYSCORE', '$DUE_IN_LANE:' .. lane, '-inf', now, 'LIMIT', 0, ARGV[2])}
  end
end
local later = redis.call('ZRANGEBYSCORE', '$LANES', '(' .. now, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
local running = redis.call('ZRANGEBYSCORE', '$RUNNING', '(' .. now, '+inf')
local failing = redis.call('ZRANGEBYSCORE', '$FAILING', now, '+inf')
return {later[2] or '', running, lanes, redis.call('LLEN', KEYS[1]), failing, redis.call('HVALS', '$PROCESSES')}
