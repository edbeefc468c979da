-- Returns the entries in each of several ranges of the index. It needs index.lua.
--
-- ARGV: the most entries for one range, and then the start and the end of each range.

local ranges = {}
for at = 2, #ARGV, 2 do
  ranges[#ranges + 1] = entries_between(ARGV[at], ARGV[at + 1], tonumber(ARGV[1]))
end
return ranges
