-- Takes deletions off a charge's counter, and frees its place in the budgets once the counter has none left.
-- admit_writes.lua explains counters and windows.
--
-- KEYS: the charge's counter, and then its budgets' windows.
-- ARGV: the UID, the number of deletions to take off, and 1 if the place may be freed.

local counter, uid, deletions = KEYS[1], ARGV[1], ARGV[2]
local may_free_place = ARGV[3] == '1'
if redis.call('EXISTS', counter) == 0 then return end

local deletions_left = redis.call('DECRBY', counter, deletions)
if deletions_left <= 0 and may_free_place then
  redis.call('DEL', counter)
  for at = 2, #KEYS do redis.call('ZREM', KEYS[at], uid) end
end
