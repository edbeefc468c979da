-- Checks whether Redis has lost data that the caller has seen. If it has, this holds all deletions, and puts back the
-- pauses and breakers that the caller knows. It needs behind.lua.
--
-- ARGV: what the caller knows as JSON, the time, an epoch for an empty Redis, and the audit record of a loss.
-- Returns: 1 if data was lost or else 0, the epoch, the id of the last audit entry, the pauses, and the breakers.

local known = cjson.decode(ARGV[1])
local now, new_epoch, loss_record = ARGV[2], ARGV[3], ARGV[4]

local has_lost_data = behind(known)
-- A process that was away while a person accepted the loss has nothing to add.
if has_lost_data and known.time > tonumber(redis.call('GET', '$LOSS_ACCEPTED') or 0) then
  for version, pause in pairs(known.pauses) do redis.call('HSETNX', '$PAUSES', version, pause) end
  for breaker, tripped_at in pairs(known.breakers) do redis.call('HSETNX', '$BREAKERS', breaker, tripped_at) end
  local is_first_to_notice = redis.call('SETNX', '$LOST', now) == 1
  if is_first_to_notice then
    local record_id = redis.call('XADD', '$AUDIT', '*', 'json', loss_record)
    redis.call('XADD', '$AUDIT', '*', 'of', record_id, 'result', 'accepted')
  end
end
redis.call('SETNX', '$EPOCH', new_epoch)

local last_entry = redis.call('XREVRANGE', '$AUDIT', '+', '-', 'COUNT', 1)[1]
local last_id = last_entry and last_entry[1] or '0-0'
return {
  has_lost_data and 1 or 0,
  redis.call('GET', '$EPOCH'),
  last_id,
  redis.call('HGETALL', '$PAUSES'),
  redis.call('HGETALL', '$BREAKERS'),
}
