-- Begins the migration to format 2, and keeps every process of releases 0.1 and 0.2 from writing from this moment on.
--
-- Such a process takes up to a second to notice a new format. But it reads the hash of pauses before each write to a
-- cluster, and the hash of rejections before it accepts a person's act. This script puts strings in the place of both
-- hashes, so that those reads fail. It also removes the lease tokens, which ends the steps that are under way.

if redis.call('GET', '$FORMAT') ~= '1' then return end
redis.call('SET', '$FORMAT', '1 to 2')
for _, name in ipairs({'deadhead:pauses', 'deadhead:rejections'}) do
  if redis.call('TYPE', name).ok == 'hash' then redis.call('RENAME', name, name .. '-to-migrate') end
  redis.call('SET', name, 'This key keeps releases before 0.3 from writing.')
end
redis.call('DEL', 'deadhead:claims')

-- A worker of 0.2 discards the notices for each destination that it does not know, as the plain webhook's is. So the set
-- of destinations moves to a key where that worker does not look.
redis.call('SUNIONSTORE', '$OUTBOXES', '$OUTBOXES', 'deadhead:outboxes')
redis.call('DEL', 'deadhead:outboxes')
