-- Decides whether writes to a cluster may be made, and records each write that may in the audit log. It checks the
-- job's lease token, the workers' policies, the pauses and the budgets. It needs behind.lua.
--
-- A budget's window is a sorted set of the UIDs that were charged to it, each with the time of its latest write. Each
-- UID also has a counter of the deletions that may have happened under its charge. So a charge is refunded only if
-- every one of them was refused, and a counter of 0 means that the place in the budget is only reserved.
--
-- ARGV: the request as JSON. `Limits.admit` makes it.
-- Returns: 'behind' if Redis has lost data that the caller has seen; an empty list if the job has lost its lease; or
-- else {answer, detail} for each write. `limits._admission` reads those.

local request = cjson.decode(ARGV[1])

local function window_of(breaker) return '$BUDGET:' .. breaker end
local function counter_of(uid) return '$CHARGE:' .. uid end

-- Returns the reasons of the pauses that cover the request, or nil.
local function find_pauses()
  local is_covered = {}
  for _, cluster in ipairs(request.clusters) do is_covered[cluster] = true end
  local reasons = {}
  for _, stored in ipairs(redis.call('HVALS', '$PAUSES')) do
    local pause = cjson.decode(stored)
    if is_covered[pause.cluster] then table.insert(reasons, pause.reason) end
  end
  if #reasons == 0 then return nil end
  return table.concat(reasons, '; ')
end

-- Tells whether a live regular worker has another policy than the job, or is not sure of its policy.
local function policies_differ()
  for _, stored in ipairs(redis.call('HVALS', '$PROCESSES')) do
    local process = cjson.decode(stored)
    local counts = process.role == 'worker' and process.group == '' and process.seen >= request.aliveSince
    if counts and (process.policy ~= request.policy or process.problem ~= '') then return true end
  end
  return false
end

-- Returns the answer that refuses a charge, and trips the breaker. Returns nil if the budget has room.
local function check_budget(uid, breaker, limit)
  local was_tripped = redis.call('HEXISTS', '$BREAKERS', breaker) == 1
  local used = redis.call('ZCARD', window_of(breaker))
  local refused
  if redis.call('ZSCORE', window_of(breaker), uid) then
    -- The object has its place already. It loses a place that was only reserved if the limit has been lowered since.
    refused = used > limit and redis.call('GET', counter_of(uid)) == '0'
  else
    refused = was_tripped or used >= limit
  end
  if not refused then return nil end
  if was_tripped then return {'over budget', breaker} end

  redis.call('HSET', '$BREAKERS', breaker, request.now)
  -- This entry belongs to no audit record. It is there so that a loss of the trip is noticed.
  redis.call('XADD', '$AUDIT', '*', 'of', '-', 'result', '')
  return {'tripped', breaker}
end

-- Tells whether the audit log has outgrown its share of Redis, because it may not be trimmed past what the archive has.
local function waits_for_the_archive()
  return redis.call('EXISTS', '$ARCHIVE') == 1 and redis.call('XLEN', '$AUDIT') > request.mostEntries
end

-- Charges a write to all of its budgets, and returns nil. Or charges none, and returns the answer that refuses it.
local function charge(uid)
  if redis.call('EXISTS', '$LOST') == 1 then return {'lost', ''} end
  if waits_for_the_archive() then return {'unarchived', ''} end
  for _, budget in ipairs(request.limits) do
    local refusal = check_budget(uid, budget.breaker, budget.limit)
    if refusal then return refusal end
  end
  for _, budget in ipairs(request.limits) do redis.call('ZADD', window_of(budget.breaker), request.now, uid) end
  redis.call('INCRBY', counter_of(uid), request.deletes and 1 or 0)
  redis.call('EXPIRE', counter_of(uid), math.ceil(request.per))
  return nil
end

if behind(request.known) then return 'behind' end

-- The results of earlier writes are recorded even if the job has lost its lease since.
for _, earlier in ipairs(request.results) do
  local record_id, result = unpack(earlier)
  redis.call('XADD', '$AUDIT', '*', 'of', record_id, 'result', result)
end
if redis.call('HGET', '$CLAIMS', request.job) ~= request.claim then return {} end

-- A request that names no cluster is for writes that neither a pause nor differing policies hold.
local is_pausable = #request.clusters > 0
local pause_reasons = is_pausable and find_pauses()
local is_disputed = is_pausable and policies_differ()

-- Keeps a deletion's savings until series.lua counts them. Those of an earlier attempt that was refused are outdated.
local function set_savings_aside(write)
  local key = '$UNCOUNTED_SAVINGS:' .. write.uid
  if write.savings == '' then redis.call('DEL', key) else redis.call('SET', key, write.savings, 'EX', 30 * 86400) end
end

local function admit(write)
  if is_disputed then return {'disputed', ''} end
  if pause_reasons then return {'paused', pause_reasons} end
  if request.budget ~= '' then
    local refusal = charge(write.uid)
    if refusal then return refusal end
    if request.deletes then set_savings_aside(write) end
  end
  if write.record == '' then return {'admitted', ''} end
  return {'admitted', redis.call('XADD', '$AUDIT', '*', 'json', write.record)}
end

for _, budget in ipairs(request.limits) do
  redis.call('ZREMRANGEBYSCORE', window_of(budget.breaker), '-inf', request.now - request.per)
end
local answers = {}
for at, write in ipairs(request.writes) do answers[at] = admit(write) end
for _, budget in ipairs(request.limits) do redis.call('EXPIRE', window_of(budget.breaker), math.ceil(request.per)) end
return answers
