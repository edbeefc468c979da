-- Gives a group of records the time of its earliest look, or removes it if it has no record. It needs index.lua.
--
-- ARGV: the group's name, the start of its entries in the index, and the number of hex digits in a time.

local group, prefix, digits = ARGV[1], ARGV[2], tonumber(ARGV[3])
local first = entries_between(prefix, prefix .. '~', 1)[1]
if first then
  local milliseconds = tonumber(string.sub(first, #prefix + 1, #prefix + digits), 16)
  redis.call('ZADD', '$OBJECT_GROUPS', string.format('%.3f', milliseconds / 1000), group)
else
  redis.call('ZREM', '$OBJECT_GROUPS', group)
end
