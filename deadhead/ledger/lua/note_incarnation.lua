-- Notes which cluster has a name, and so notices when the cluster was deleted and recreated under that name.
--
-- KEYS: the hash of the name.
-- ARGV: the fingerprint that the caller sees, the time, the seconds for which a process may lag, and the lifetime of
-- the hash in seconds.
-- Returns: when the cluster was recreated, or '0' if it never was. Returns nil if the caller lags, and still sees the
-- cluster that has just been replaced.

local key, seen, now, allowed_lag, lifetime = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- A fingerprint is `UID/DIGEST`. As in kube/identity.py, the UIDs decide if both are known, and else the digests do.
local function is_seen_cluster(fingerprint)
  local seen_uid, seen_digest = string.match(seen, '^(.-)/(.*)')
  local uid, digest = string.match(fingerprint, '^(.-)/(.*)')
  if seen_uid ~= '' and uid ~= '' then return seen_uid == uid end
  return seen_digest == digest
end

local current, previous, since = unpack(redis.call('HMGET', key, 'current', 'previous', 'since'))
if current and not is_seen_cluster(current) then
  local caller_lags = previous and is_seen_cluster(previous) and tonumber(now) < since + allowed_lag
  if caller_lags then return false end
  since = now
  redis.call('HSET', key, 'previous', current, 'since', since)
end
redis.call('HSET', key, 'current', seen)
redis.call('EXPIRE', key, lifetime)
return since or '0'
