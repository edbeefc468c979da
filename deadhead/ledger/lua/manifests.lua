-- Defines `release_manifests`, which deletes stored manifests unless something still needs them.
--
-- One script decides and deletes, so no sender or job can come to need the manifests in between. They wait 30 days for
-- a worker to read their event, and a day for their sender or for the retry of a dead letter.

local DAY = 86400

local function stream_mentions(stream, digest)
  local entries = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1000)
  while #entries > 0 do
    for _, entry in ipairs(entries) do
      for _, field in ipairs(entry[2]) do
        if string.find(field, digest, 1, true) then return true end
      end
    end
    entries = redis.call('XRANGE', stream, '(' .. entries[#entries][1], '+', 'COUNT', 1000)
  end
  return false
end

local function release_manifests(digest)
  local manifests = '$MANIFESTS:' .. digest
  local jobs = '$MANIFEST_JOBS:' .. digest
  local senders = '$MANIFEST_SENDERS:' .. digest
  local sizes, checks = '$MANIFEST_SIZES', '$MANIFEST_CHECKS'
  if redis.call('EXISTS', manifests) == 0 then return end

  for _, job in ipairs(redis.call('ZRANGE', jobs, 0, -1)) do
    if redis.call('EXISTS', '$JOB:' .. job) == 1 then return end
  end
  if stream_mentions('$EVENTS', digest) then
    return redis.call('EXPIRE', manifests, 30 * DAY)
  end
  local reserved = redis.call('ZCOUNT', senders, redis.call('TIME')[1], '+inf') > 0
  if reserved or stream_mentions('$DEAD_LETTERS', digest) then
    return redis.call('EXPIRE', manifests, DAY)
  end

  redis.call('DEL', manifests, jobs, senders)
  local size = redis.call('HGET', sizes, manifests)
  if size then redis.call('HINCRBY', sizes, 'total', '-' .. size) end
  redis.call('HDEL', sizes, manifests)
  redis.call('ZREM', checks, manifests)
end
