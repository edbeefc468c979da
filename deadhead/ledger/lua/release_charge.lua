-- Takes deletions off a charge, and frees its place in the budgets once it has none.
--
-- KEYS: the charge's counter, and then its budgets' windows.
-- ARGV: the UID, the number of deletions, and 1 if its place may be freed.

local counter, uid, deletions, release = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
if redis.call('EXISTS', counter) == 1 and redis.call('DECRBY', counter, deletions) <= 0 and release then
  redis.call('DEL', counter)
  for at = 2, #KEYS do redis.call('ZREM', KEYS[at], uid) end
end
