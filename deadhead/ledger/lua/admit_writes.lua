-- Checks the claim, the workers' policies, the pauses and the budgets, and records each write that passes in the audit
-- log. Returns an answer for each write. It needs behind.lua.
--
-- A charge is a member of a budget's window, dated by its latest write. Its counter is the number of deletions that may
-- have happened under it, so it is refunded only if every one of them was refused. A trip leaves an entry `of -` in the
-- audit stream, so that its loss is noticed.
--
-- ARGV: the request as JSON. `Limits.admit` makes it.

local claims, breakers, audit, lost = '$CLAIMS', '$BREAKERS', '$AUDIT', '$LOST'
local ask, counters, windows = cjson.decode(ARGV[1]), '$CHARGE:', '$BUDGET:'
if behind(ask.known) then return 'behind' end
for _, result in ipairs(ask.results) do redis.call('XADD', audit, '*', 'of', result[1], 'result', result[2]) end
if redis.call('HGET', claims, ask.job) ~= ask.claim then return {} end
local pause, disputed = nil, false
if #ask.clusters > 0 then
  local pausable = {}
  for _, cluster in ipairs(ask.clusters) do pausable[cluster] = true end
  for _, stored in ipairs(redis.call('HVALS', '$PAUSES')) do
    local standing = cjson.decode(stored)
    if pausable[standing.cluster] then pause = pause and pause .. '; ' .. standing.reason or standing.reason end
  end
  for _, stored in ipairs(redis.call('HVALS', '$PROCESSES')) do
    local process = cjson.decode(stored)
    if process.role == 'worker' and process.group == '' and process.seen >= ask.aliveSince then
      disputed = disputed or process.policy ~= ask.policy or process.problem ~= ''
    end
  end
end

local function refusal(uid, breaker, limit)
  local charges = windows .. breaker
  local tripped, used = redis.call('HEXISTS', breakers, breaker) == 1, redis.call('ZCARD', charges)
  local refused = tripped or used >= limit
  if redis.call('ZSCORE', charges, uid) then
    -- A place that was only reserved is lost if the limit has been lowered since.
    refused = used > limit and redis.call('GET', counters .. uid) == '0'
  end
  if not refused then return end
  redis.call('HSETNX', breakers, breaker, ask.now)
  if not tripped then redis.call('XADD', audit, '*', 'of', '-', 'result', '') end
  return {tripped and 'over budget' or 'tripped', breaker}
end

local function admit(uid, record)
  if disputed then return {'disputed', ''} end
  if pause then return {'paused', pause} end
  if ask.budget ~= '' then
    if redis.call('EXISTS', lost) == 1 then return {'lost', ''} end
    for _, each in ipairs(ask.limits) do
      local refused = refusal(uid, each[1], each[2])
      if refused then return refused end
    end
    for _, each in ipairs(ask.limits) do redis.call('ZADD', windows .. each[1], ask.now, uid) end
    redis.call('INCRBY', counters .. uid, ask.deletes and 1 or 0)
    redis.call('EXPIRE', counters .. uid, math.ceil(ask.per))
  end
  return {'admitted', redis.call('XADD', audit, '*', 'json', record)}
end

local answers = {}
for _, each in ipairs(ask.limits) do redis.call('ZREMRANGEBYSCORE', windows .. each[1], '-inf', ask.now - ask.per) end
for i, write in ipairs(ask.writes) do answers[i] = admit(write[1], write[2]) end
for _, each in ipairs(ask.limits) do redis.call('EXPIRE', windows .. each[1], math.ceil(ask.per)) end
return answers
