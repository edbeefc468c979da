-- Commits a `Transaction`: makes its writes together, and only if what was read for them still holds. It needs
-- manifests.lua and series.lua.
--
-- ARGV: the transaction's conditions, writes, reads, released manifests and deletions to count. They are one argument in
-- JSON, since redis-py takes longer to encode a command's words than Redis does to run the command.
-- Returns: the replies to the reads, or nil if a condition has failed.

local conditions, writes, reads, released, deletions = unpack(cjson.decode(ARGV[1]))

for _, condition in ipairs(conditions) do
  local command, expected = unpack(condition)
  local reply = redis.call(unpack(command)) or ''
  if type(reply) == 'table' then reply = table.concat(reply, ' ') end
  if reply ~= expected then return false end
end

for _, command in ipairs(writes) do redis.call(unpack(command)) end
for _, digest in ipairs(released) do release_manifests(digest) end
for _, deleted in ipairs(deletions) do count_deletions(unpack(deleted)) end

local replies = {}
for at, command in ipairs(reads) do replies[at] = redis.call(unpack(command)) end
return replies
