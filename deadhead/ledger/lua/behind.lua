-- Defines `behind`, which tells whether Redis lacks the epoch or the audit entry that a process has seen.
-- If so, Redis has lost data. continuity.py explains this.

local function behind(known)
  local has_seen_nothing = known.epoch == ''
  if has_seen_nothing then return false end
  if redis.call('GET', '$EPOCH') ~= known.epoch then return true end

  -- An entry that was trimmed for its age is not lost. A stream id starts with its time in milliseconds.
  local written_at = tonumber(string.match(known.entry, '^%d+'))
  local trimmed_until = tonumber(redis.call('GET', '$AUDIT_TRIMMED') or 0)
  if written_at <= trimmed_until then return false end
  return #redis.call('XRANGE', '$AUDIT', known.entry, known.entry) == 0
end
