-- Sets a field of the archive's state, unless the workers have gone over to another archive or to none.
--
-- ARGV: the archive's URL, the field and its value.

if redis.call('HGET', '$ARCHIVE', 'url') == ARGV[1] then redis.call('HSET', '$ARCHIVE', ARGV[2], ARGV[3]) end
