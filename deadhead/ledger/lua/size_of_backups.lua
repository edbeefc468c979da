-- Returns how many bytes all backups count as now. It needs capped_family.lua.

forget_expired({sizes = '$BACKUP_SIZES', checks = '$BACKUP_CHECKS'})
return tonumber(redis.call('HGET', '$BACKUP_SIZES', 'total') or 0)
