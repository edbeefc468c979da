-- Takes more of the audit log into its index by name, and returns how many entries it has read.
--
-- The index is 4,096 lists, chosen by the hash of a name. An item is `HASH ID`, and the oldest comes first. Each push
-- drops the items whose records have been trimmed.
--
-- ARGV: the most entries to read.

local audit, names = '$AUDIT', '$AUDIT_NAMES_END'
local entries = redis.call('XRANGE', audit, '(' .. (redis.call('GET', names) or '0-0'), '+', 'COUNT', ARGV[1])
if #entries == 0 then return 0 end
local oldest = tonumber(string.match(redis.call('XRANGE', audit, '-', '+', 'COUNT', 1)[1][1], '%d+'))
for _, entry in ipairs(entries) do
  local name = entry[2][1] == 'json' and cjson.decode(entry[2][2]).name
  if type(name) == 'string' then
    local hash = redis.sha1hex(name)
    local list = names .. ':' .. string.sub(hash, 1, 3)
    redis.call('RPUSH', list, string.sub(hash, 4, 9) .. ' ' .. entry[1])
    while tonumber(string.match(redis.call('LINDEX', list, 0), ' (%d+)')) < oldest do redis.call('LPOP', list) end
  end
end
redis.call('SET', names, entries[#entries][1])
return #entries
