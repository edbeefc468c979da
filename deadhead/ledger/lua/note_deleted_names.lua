-- Notes deletions under their objects' names, and lists each name that has been deleted too often in a day.
--
-- ARGV: the time, the seconds of a day, how many deletions are too many, and for how long a listed name is remembered.
-- Then follow a name and a UID for each deletion.

local now, day, too_many, remembered_for = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

for at = 5, #ARGV, 2 do
  local name, uid = ARGV[at], ARGV[at + 1]
  local deletions = '$DELETED_NAME:' .. name
  redis.call('ZADD', deletions, 'NX', now, uid)
  redis.call('ZREMRANGEBYRANK', deletions, 0, -too_many - 1)
  redis.call('EXPIRE', deletions, day)

  if redis.call('ZCARD', deletions) == too_many then
    local day_ends = tonumber(redis.call('ZRANGE', deletions, 0, 0, 'WITHSCORES')[2]) + day
    if now < day_ends then
      redis.call('ZREMRANGEBYSCORE', '$COMEBACKS', '-inf', now - remembered_for)
      redis.call('ZADD', '$COMEBACKS', day_ends, name)
      redis.call('EXPIRE', '$COMEBACKS', remembered_for + day)
    end
  end
end
