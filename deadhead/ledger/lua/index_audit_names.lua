-- Takes more of the audit log into its index by name. audit_index.py explains the index.
--
-- The first three hex digits of a name's SHA-1 choose one of 4,096 lists. An item of a list is the next six digits, a
-- space, and the id of an audit record. The oldest item comes first.
--
-- ARGV: the most entries to read.
-- Returns: how many entries were read.

local indexed_until = redis.call('GET', '$AUDIT_NAMES_END') or '0-0'
local entries = redis.call('XRANGE', '$AUDIT', '(' .. indexed_until, '+', 'COUNT', ARGV[1])
if #entries == 0 then return 0 end

local oldest_entry = redis.call('XRANGE', '$AUDIT', '-', '+', 'COUNT', 1)[1]
local oldest_time = tonumber(string.match(oldest_entry[1], '%d+'))

-- Drops the items whose records have been trimmed from the log.
local function drop_trimmed(list)
  while tonumber(string.match(redis.call('LINDEX', list, 0), ' (%d+)')) < oldest_time do redis.call('LPOP', list) end
end

local function add(name, entry_id)
  local hash = redis.sha1hex(name)
  local list = '$AUDIT_NAMES_END:' .. string.sub(hash, 1, 3)
  redis.call('RPUSH', list, string.sub(hash, 4, 9) .. ' ' .. entry_id)
  drop_trimmed(list)
end

local last_id
for _, entry in ipairs(entries) do
  local entry_id, fields = unpack(entry)
  local is_record = fields[1] == 'json'
  if is_record then
    -- A record is found by its object's name, and by the name of each object that went along with that one.
    local record = cjson.decode(fields[2])
    local names = {}
    if type(record.name) == 'string' then names[record.name] = true end
    for _, content in ipairs(record.contents or {}) do names[content.name] = true end
    for name in pairs(names) do add(name, entry_id) end
  end
  last_id = entry_id
end
redis.call('SET', '$AUDIT_NAMES_END', last_id)
return #entries
