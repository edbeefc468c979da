-- Reads all that one round of the scheduler needs. It leases nothing.
--
-- A lane's score in `$LANES` may be earlier than its first job's due time, because a job that leaves the lane does not
-- update the score. This script corrects the score of each lane that it visits, and removes a lane that is empty.
--
-- KEYS: the Celery queue of the caller's worker group.
-- ARGV: the time, and the most jobs to name for each lane.
-- Returns: the fields of `scheduler._QueueView`, in their order.

local celery_queue, now, per_lane = KEYS[1], ARGV[1], ARGV[2]

local due_by_lane = {}
for _, lane in ipairs(redis.call('ZRANGEBYSCORE', '$LANES', '-inf', now)) do
  local due_times = '$DUE_IN_LANE:' .. lane
  local _, earliest = unpack(redis.call('ZRANGE', due_times, 0, 0, 'WITHSCORES'))
  if earliest then
    redis.call('ZADD', '$LANES', earliest, lane)
    local job_ids = redis.call('ZRANGEBYSCORE', due_times, '-inf', now, 'LIMIT', 0, per_lane)
    table.insert(due_by_lane, {lane, job_ids})
  else
    redis.call('ZREM', '$LANES', lane)
  end
end

local _, next_due = unpack(redis.call('ZRANGEBYSCORE', '$LANES', '(' .. now, '+inf', 'WITHSCORES', 'LIMIT', 0, 1))
local running = redis.call('ZRANGEBYSCORE', '$RUNNING', '(' .. now, '+inf')
local undelivered = redis.call('LLEN', celery_queue)
local failing_clusters = redis.call('ZRANGEBYSCORE', '$FAILING', now, '+inf')
local heartbeats = redis.call('HVALS', '$PROCESSES')
return {next_due or '', running, due_by_lane, undelivered, failing_clusters, heartbeats}
