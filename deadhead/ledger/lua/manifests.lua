-- Defines `release_manifests`, which deletes stored manifests unless something still needs them.
--
-- One script both decides and deletes, so no sender or job can come to need the manifests in between.

local DAY = 86400

-- Tells whether the digest occurs anywhere in the stream. It is searched for as text, as an entry may be no valid JSON.
local function stream_mentions(stream, digest)
  local entries = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1000)
  while #entries > 0 do
    for _, entry in ipairs(entries) do
      for _, field in ipairs(entry[2]) do
        if string.find(field, digest, 1, true) then return true end
      end
    end
    local last_id = entries[#entries][1]
    entries = redis.call('XRANGE', stream, '(' .. last_id, '+', 'COUNT', 1000)
  end
  return false
end

local function release_manifests(digest)
  local manifests = '$MANIFESTS:' .. digest
  local jobs = '$MANIFEST_JOBS:' .. digest
  local senders = '$MANIFEST_SENDERS:' .. digest
  local sizes, checks = '$MANIFEST_SIZES', '$MANIFEST_CHECKS'
  if redis.call('EXISTS', manifests) == 0 then return end

  -- A job that has not ended needs them, and sets their expiry itself.
  for _, job in ipairs(redis.call('ZRANGE', jobs, 0, -1)) do
    if redis.call('EXISTS', '$JOB:' .. job) == 1 then return end
  end
  -- They wait 30 days for a worker to read their event.
  if stream_mentions('$EVENTS', digest) then
    return redis.call('EXPIRE', manifests, 30 * DAY)
  end
  -- They wait a day for a sender that has reserved them, or for the retry of a dead letter.
  local now = redis.call('TIME')[1]
  local is_reserved = redis.call('ZCOUNT', senders, now, '+inf') > 0
  if is_reserved or stream_mentions('$DEAD_LETTERS', digest) then
    return redis.call('EXPIRE', manifests, DAY)
  end

  -- Nothing needs them. Delete them, and take them out of the accounts that capped_family.lua keeps.
  redis.call('DEL', manifests, jobs, senders)
  local size = redis.call('HGET', sizes, manifests)
  if size then redis.call('HINCRBY', sizes, 'total', '-' .. size) end
  redis.call('HDEL', sizes, manifests)
  redis.call('ZREM', checks, manifests)
end
