-- Reads several ranges of the object records' index. It needs index.lua.
--
-- ARGV: the most entries for one range, and then the start and the end of each range.
-- Returns: a list of entries for each range.

local limit = tonumber(ARGV[1])
local ranges = {}
for at = 2, #ARGV, 2 do
  local first, last = ARGV[at], ARGV[at + 1]
  table.insert(ranges, entries_between(first, last, limit))
end
return ranges
