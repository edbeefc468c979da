-- Holds all deletions if Redis has lost data, and puts back the pauses and breakers that the caller knows.
-- Returns whether there was a gap, the epoch, the last audit entry, the pauses and the breakers. It needs behind.lua.
--
-- A process that was away while a person accepted the loss has nothing to add.
--
-- ARGV: what the caller knows as JSON, the time, an epoch for an empty Redis, and the audit record of a loss.

local epoch, lost, accepted = '$EPOCH', '$LOST', '$LOSS_ACCEPTED'
local pauses, breakers, audit = '$PAUSES', '$BREAKERS', '$AUDIT'
local known = cjson.decode(ARGV[1])
local gap = behind(known)
if gap and known.time > tonumber(redis.call('GET', accepted) or 0) then
  for name, pause in pairs(known.pauses) do redis.call('HSETNX', pauses, name, pause) end
  for budget, moment in pairs(known.breakers) do redis.call('HSETNX', breakers, budget, moment) end
  if redis.call('SETNX', lost, ARGV[2]) == 1 then
    redis.call('XADD', audit, '*', 'of', redis.call('XADD', audit, '*', 'json', ARGV[4]), 'result', 'accepted')
  end
end
redis.call('SETNX', epoch, ARGV[3])
local last = redis.call('XREVRANGE', audit, '+', '-', 'COUNT', 1)[1] or {'0-0'}
local limits = {redis.call('HGETALL', pauses), redis.call('HGETALL', breakers)}
return {gap and 1 or 0, redis.call('GET', epoch), last[1], unpack(limits)}
