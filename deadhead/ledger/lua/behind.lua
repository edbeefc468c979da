-- Defines `behind`, which tells whether Redis lacks the epoch or the audit entry that a process has seen.

local function behind(known)
  if known.epoch == '' then return false end
  if redis.call('GET', '$EPOCH') ~= known.epoch then return true end
  local trimmed = tonumber(string.match(known.entry, '^%d+')) <= tonumber(redis.call('GET', '$AUDIT_TRIMMED') or 0)
  return not trimmed and #redis.call('XRANGE', '$AUDIT', known.entry, known.entry) == 0
end
