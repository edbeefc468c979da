-- Gives a group of object records the time of its earliest look, or removes a group that has no record. It needs
-- index.lua.
--
-- ARGV: the group's name, the start of its entries in the index, and the number of hex digits in a time.

local group, prefix, digits = ARGV[1], ARGV[2], tonumber(ARGV[3])
-- The group's entries are sorted by the time of their look, which follows the prefix. `~` sorts after all of them.
local first = entries_between(prefix, prefix .. '~', 1)[1]
if first then
  local milliseconds = tonumber(string.sub(first, #prefix + 1, #prefix + digits), 16)
  redis.call('ZADD', '$OBJECT_GROUPS', string.format('%.3f', milliseconds / 1000), group)
else
  redis.call('ZREM', '$OBJECT_GROUPS', group)
end
