-- Notes which cluster has a name. Returns since when it has, or nothing if a later cluster has replaced it.
--
-- KEYS: the hash of the name.
-- ARGV: the cluster's fingerprint, the time, the seconds for which a process may lag, and the lifetime in seconds.

local ours, now = ARGV[1], tonumber(ARGV[2])
local function same(theirs)
  local uid, ca = string.match(ours, '^(.-)/(.*)')
  local their_uid, their_ca = string.match(theirs, '^(.-)/(.*)')
  if uid ~= '' and their_uid ~= '' then return uid == their_uid end
  return ca == their_ca
end
local current, previous, since = unpack(redis.call('HMGET', KEYS[1], 'current', 'previous', 'since'))
if current and not same(current) then
  if previous and same(previous) and now < since + ARGV[3] then return false end
  since = ARGV[2]
  redis.call('HSET', KEYS[1], 'previous', current, 'since', since)
end
redis.call('HSET', KEYS[1], 'current', ours)
redis.call('EXPIRE', KEYS[1], ARGV[4])
return since or '0'
