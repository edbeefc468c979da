-- Makes writes together, and only if what was read for them still holds. Returns the replies to the reads, or nothing
-- if a condition has failed. It needs manifests.lua.
--
-- ARGV: the conditions, writes, reads and released manifests of a `Transaction`. They are one argument in JSON, since
-- redis-py takes longer to encode a command's words than Redis does to run it.

local conditions, writes, reads, released = unpack(cjson.decode(ARGV[1]))
for _, condition in ipairs(conditions) do
  local reply = redis.call(unpack(condition[1])) or ''
  if type(reply) == 'table' then reply = table.concat(reply, ' ') end
  if reply ~= condition[2] then return false end
end
for _, command in ipairs(writes) do redis.call(unpack(command)) end
for _, digest in ipairs(released) do release_manifests(digest) end
for at, command in ipairs(reads) do reads[at] = redis.call(unpack(command)) end
return reads
